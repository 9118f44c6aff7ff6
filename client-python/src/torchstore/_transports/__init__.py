"""The ways that bytes move between a volume and tensors."""
