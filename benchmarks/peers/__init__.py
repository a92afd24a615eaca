"""The other systems, each timed in a process of its own."""
