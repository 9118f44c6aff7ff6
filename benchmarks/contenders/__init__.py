"""The ways to sync weights. A module is imported only in the environment that has its package."""
