"""Finds the checks and probes, collects facts, judges them, and stores them as snapshots."""
