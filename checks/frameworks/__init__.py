"""The installed frameworks."""
