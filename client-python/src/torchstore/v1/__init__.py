"""The wire messages, generated from the .proto files."""
