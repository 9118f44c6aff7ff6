"""shm: maps host memory of another process on this host."""
