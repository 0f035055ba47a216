"""Variables and process limits."""
