"""How a module's tensors are named in a checkpoint. It imports no framework that is not in use."""
