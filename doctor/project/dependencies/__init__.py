"""Reads dependency files: requirements, pyproject.toml, locks, conda environments and Dockerfiles."""
