"""tcp: plain sockets."""
