"""Direct sync: a writer that serves its own tensors, as a volume would serve a piece."""
