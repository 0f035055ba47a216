"""A project's source and build files."""
