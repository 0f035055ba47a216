"""Whether CUDA starts, and why not."""
