package io.torchstore.transport;

import io.torchstore.protocol.access.Tokens;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;
import io.torchstore.wire.WholeCause;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Optional;
import java.util.function.BiConsumer;
import javax.net.ssl.SSLContext;

/**
 * What a process of volumes gives its transports.
 *
 * @param dataPort its host may be a wildcard, and its port 0 for any
 * @param advertisedHost where clients find that host
 * @param silence how long a client may move no byte in the middle of a request
 */
public record VolumeContext(
    InetSocketAddress dataPort,
    String advertisedHost,
    Guard guard,
    Pieces pieces,
    Duration silence) {
  /** Whom a port serves, and how it is encrypted. */
  public record Guard(Tokens tokens, Optional<SSLContext> tls) {
    public static final Guard NONE = new Guard(Tokens.NONE, Optional.empty());
  }

  /** For a transport that takes requests on a port of its own. */
  public interface Pieces {
    /** Runs the copy while the piece stays in place, or throws a refusal instead. */
    void copy(String transport, ChunkRequest chunk, boolean write, BiConsumer<Spans, Runs> copy);

    default Delta delta(String transport, DeltaRequest request) {
      return Delta.newBuilder().setRefusal(WholeCause.WHOLE_CAUSE_UNFIT).build();
    }
  }

  /** The wildcard is left only if the advertised name means nothing on this host. */
  public InetAddress realHost() {
    if (!dataPort.getAddress().isAnyLocalAddress()) {
      return dataPort.getAddress();
    }
    var advertised = new InetSocketAddress(advertisedHost, 0);
    return advertised.isUnresolved() ? dataPort.getAddress() : advertised.getAddress();
  }
}
