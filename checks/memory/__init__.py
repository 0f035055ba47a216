"""GPU memory and shared memory."""
