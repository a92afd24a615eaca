"""Python companion of the hpc compiler and runtime."""
