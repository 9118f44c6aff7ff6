"""grpc: bytes inside messages, as the last resort."""
