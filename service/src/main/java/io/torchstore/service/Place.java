package io.torchstore.service;

import java.net.InetAddress;
import java.nio.file.Path;

/**
 * Where a service listens, and where it may keep files for as long as it runs.
 *
 * @param host what its owner called the address
 * @param advertisedHost where others find it
 * @param temporaryFolder only its user can enter it, and so reach the sockets in it
 */
public record Place(
    InetAddress address, String host, String advertisedHost, Path temporaryFolder) {}
