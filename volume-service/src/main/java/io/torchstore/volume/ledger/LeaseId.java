package io.torchstore.volume.ledger;

/** Names a lease, and says whether its client claims to hold the volume's socket. */
public record LeaseId(String clientId, boolean local, long number) {}
