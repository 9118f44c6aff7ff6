package io.torchstore.client;

/**
 * What a client has moved by one transport.
 *
 * @param fallbacks how often it carried a piece in place of a better one. Each cause is logged once
 *     to the {@code System.Logger} "io.torchstore.client".
 */
public record TransportStats(long bytesRead, long bytesWritten, long fallbacks) {}
