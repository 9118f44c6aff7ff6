package io.torchstore.transport.ucx;

import com.google.protobuf.ByteString;
import io.torchstore.wire.UcxHandle;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpRemoteKey;

/** A peer's registered memory. Its key belongs to the calling {@link Loop}. */
final class Remote {
  final UcxHandle handle;
  final Endpoint peer;
  private @Nullable UcpRemoteKey key;
  private long keyEpoch;

  Remote(UcxHandle handle, Endpoint peer) {
    this.handle = handle;
    this.peer = peer;
  }

  /** A key is good for one endpoint, and {@code epoch} counts the peer's. */
  @Nullable UcpRemoteKey keyFor(UcpEndpoint endpoint, long epoch) {
    if (keyEpoch != epoch && !handle.getKey().isEmpty()) {
      forgetKey();
      key = endpoint.unpackRemoteKey(direct(handle.getKey()));
      keyEpoch = epoch;
    }
    return key;
  }

  void forgetKey() {
    if (key != null) {
      key.close();
      key = null;
    }
  }

  static ByteBuffer direct(ByteString bytes) {
    return ByteBuffer.allocateDirect(bytes.size()).put(bytes.asReadOnlyByteBuffer()).flip();
  }
}
