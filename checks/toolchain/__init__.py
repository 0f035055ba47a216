"""nvcc, host compilers and the linker."""
