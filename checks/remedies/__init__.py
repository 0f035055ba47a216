"""Fixes that several topics offer."""
