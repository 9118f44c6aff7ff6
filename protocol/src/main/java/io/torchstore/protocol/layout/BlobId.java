package io.torchstore.protocol.layout;

import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;

/** The SHA-256 that names a schema or a layout. */
public record BlobId(ByteString hash) {
  public static BlobId of(ByteString blob) {
    return new BlobId(
        ByteString.copyFrom(Hashing.sha256().hashBytes(blob.asReadOnlyByteBuffer()).asBytes()));
  }
}
