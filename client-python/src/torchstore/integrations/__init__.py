"""One module for each framework. None is imported by `torchstore` itself."""
