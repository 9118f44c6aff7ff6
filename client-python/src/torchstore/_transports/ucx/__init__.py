"""ucx: one-sided reads and writes, by RDMA where there is a device. `worker` is the way to UCX."""
