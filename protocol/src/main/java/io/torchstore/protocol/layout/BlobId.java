package io.torchstore.protocol.layout;

import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;
import org.jspecify.annotations.Nullable;

/** The SHA-256 that names a schema or a layout. */
public record BlobId(ByteString hash) {
  public static BlobId of(ByteString blob) {
    return new BlobId(
        ByteString.copyFrom(Hashing.sha256().hashBytes(blob.asReadOnlyByteBuffer()).asBytes()));
  }

  @Override
  public int hashCode() {
    return hash.hashCode();
  }

  /** ByteString compares a byte at a time, and a put looks blobs up a dozen times. */
  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof BlobId(ByteString theirs)
        && hash.asReadOnlyByteBuffer().equals(theirs.asReadOnlyByteBuffer());
  }
}
