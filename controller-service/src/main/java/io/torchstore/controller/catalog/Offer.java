package io.torchstore.controller.catalog;

import com.google.protobuf.ByteString;

/**
 * A writer that keeps its piece and serves it as a volume would, by this transport handle. The
 * guarded one leads to no handle that can write.
 */
public record Offer(
    VolumeSpec writer, ByteString handle, ByteString guardedHandle, String clientId) {
  boolean isBy(String id, long incarnation) {
    return writer.id().equals(id) && writer.incarnation() == incarnation;
  }
}
