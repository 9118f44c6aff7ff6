"""Real stores and real processes for the tests."""
