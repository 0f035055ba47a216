"""Reads installed packages from their files, and follows their imports in a simulated process."""
