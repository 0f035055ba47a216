"""Readers that work out a project's compiler commands from its build files, and run nothing."""
