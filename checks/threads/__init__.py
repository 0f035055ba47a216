"""Threads and CPU budgets."""
