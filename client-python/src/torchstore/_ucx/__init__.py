"""One-sided access to the memory of other processes, by UCX. `worker` is the way in."""
