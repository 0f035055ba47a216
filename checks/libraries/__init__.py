"""The libraries that each framework or program loads."""
