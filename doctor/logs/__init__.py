"""Diagnoses a log: read it, find its signatures, rank their causes, and check them against the machine."""
