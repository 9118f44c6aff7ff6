"""Puts and prepared publishers."""
