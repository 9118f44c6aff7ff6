"""cuda-ipc: maps GPU memory of another process on this host."""
