"""Finding a store, and talking to its controller and volumes."""
