"""Compiles a project's sources in a scratch folder, for `--compile`."""
