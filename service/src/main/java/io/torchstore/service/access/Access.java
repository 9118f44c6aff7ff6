package io.torchstore.service.access;

import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.access.OwnToken;
import io.torchstore.protocol.access.Tokens;
import java.util.Optional;
import java.util.Set;

/**
 * Who may use a service, and how it is reached.
 *
 * @param ownToken the one that it made, having been given none
 * @param credentials what the service itself shows to the store's others
 * @param hostNames what it is called, besides its addresses; empty if it answers to any name
 */
public record Access(
    Tokens tokens,
    Optional<OwnToken> ownToken,
    Optional<Tls> tls,
    Credentials credentials,
    boolean openMetrics,
    Set<String> hostNames) {}
