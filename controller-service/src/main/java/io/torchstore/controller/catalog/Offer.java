package io.torchstore.controller.catalog;

import com.google.protobuf.ByteString;

/** A writer that keeps its piece and serves it as a volume would, by this transport handle. */
public record Offer(VolumeSpec writer, ByteString handle, String clientId) {
  boolean isBy(String id, long incarnation) {
    return writer.id().equals(id) && writer.incarnation() == incarnation;
  }
}
