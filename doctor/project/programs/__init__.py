"""Runs the rules of `flow` over each program of a project."""
