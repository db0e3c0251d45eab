"""Which partitions this worker has, and how their records reach it."""
