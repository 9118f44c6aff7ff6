"""The ways that bytes move, a folder each. `base` says what one does, and `registry` lists them."""
