"""The operating system: children, threads, interpreters and small text files."""
