"""A subscriber's ways to move only what has changed. Each verifies its result."""
