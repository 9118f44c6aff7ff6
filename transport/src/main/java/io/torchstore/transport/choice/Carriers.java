package io.torchstore.transport.choice;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.grpc.GrpcCarrier;
import io.torchstore.transport.grpc.GrpcTransport;
import io.torchstore.transport.remote.Carrier;
import io.torchstore.transport.tcp.TcpCarrier;
import io.torchstore.transport.tcp.TcpTransport;
import io.torchstore.transport.ucx.UcxCarrier;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.VolumeInfo;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/** Chooses among the transports that cross hosts. Owns their carriers, each made on first use. */
public final class Carriers implements AutoCloseable {
  /** Fastest first. */
  public static final List<String> NAMES =
      List.of(UcxTransport.NAME, TcpTransport.NAME, GrpcTransport.NAME);

  private final Map<String, Carrier> made = new ConcurrentHashMap<>();

  /**
   * The carriers to try, in order. Never empty.
   *
   * @throws StoreException TRANSPORT_UNAVAILABLE if the forced one cannot reach such a holder
   */
  public List<Carrier> toTry(Optional<String> forced, VolumeInfo holder) {
    var names = new ArrayList<>(NAMES);
    if (!holder.getOffer().isEmpty()) {
      names.remove(GrpcTransport.NAME);
    }
    if (forced.isPresent()) {
      names.retainAll(List.of(forced.get()));
    } else if (!holder.getHasRdma() || !UcxTransport.hasRdma()) {
      names.remove(UcxTransport.NAME);
    }
    if (names.isEmpty()) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE,
          "%s is forced, and does not reach %s %s"
              .formatted(
                  forced.orElseThrow(),
                  holder.getOffer().isEmpty() ? "volume" : "the direct_rdma writer",
                  holder.getRef().getId()));
    }
    return names.stream().map(name -> made.computeIfAbsent(name, Carriers::make)).toList();
  }

  private static Carrier make(String name) {
    return switch (name) {
      case UcxTransport.NAME -> new UcxCarrier();
      case TcpTransport.NAME -> new TcpCarrier();
      default -> new GrpcCarrier();
    };
  }

  /** The links that they served must be closed first. */
  @Override
  public void close() {
    made.values().forEach(Carrier::close);
  }
}
