"""Compares machines, and collects their snapshots from a Ray cluster."""
