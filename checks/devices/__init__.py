"""Which GPUs a job sees."""
