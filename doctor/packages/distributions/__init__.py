"""Finds the GPU packages among all distributions, by what they hold, and reads each from its files."""
