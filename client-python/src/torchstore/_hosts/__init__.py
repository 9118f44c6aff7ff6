"""Private stores that span hosts."""
