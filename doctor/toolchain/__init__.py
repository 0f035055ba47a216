"""Finds nvcc, host compilers, headers and link libraries, and asks them about themselves."""
