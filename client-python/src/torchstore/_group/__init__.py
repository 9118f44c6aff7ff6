"""Groups of processes that hand tensors to each other, with the store out of the way."""
