"""The GPU packages: their files, their requirements, and what they compile with."""
