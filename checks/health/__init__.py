"""The state of the hardware."""
