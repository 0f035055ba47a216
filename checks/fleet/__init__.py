"""Machines against each other."""
