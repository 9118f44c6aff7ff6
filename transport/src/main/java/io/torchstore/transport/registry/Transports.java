package io.torchstore.transport.registry;

import com.google.common.base.Ascii;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.RemoteTransport;
import io.torchstore.transport.Transport;
import io.torchstore.transport.cudaipc.CudaIpcTransport;
import io.torchstore.transport.grpc.GrpcTransport;
import io.torchstore.transport.shm.ShmTransport;
import io.torchstore.transport.tcp.TcpTransport;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import io.torchstore.wire.VolumeInfo;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Optional;

/** The one list of the transports, and the choice among them. Clients and volumes both go by it. */
public final class Transports {
  /** Fastest first. */
  public static final List<Transport> ALL =
      List.of(
          new CudaIpcTransport(),
          new ShmTransport(),
          new UcxTransport(),
          new TcpTransport(),
          new GrpcTransport());

  public static final List<String> NAMES = ALL.stream().map(Transport::name).toList();

  private static final String VARIABLE = "TORCHSTORE_TRANSPORT";
  private static final int QUOTED_CHARS = 200;

  private Transports() {}

  /** The name of the one that the environment forces. Throws INVALID_INPUT if there is no such. */
  public static Optional<String> forced() {
    return parse(System.getenv().getOrDefault(VARIABLE, ""));
  }

  static Optional<String> parse(String value) {
    String name = value.strip().toLowerCase(Locale.ROOT).replace('_', '-');
    if (!name.isEmpty() && !NAMES.contains(name)) {
      String shown = Ascii.truncate(value.strip(), QUOTED_CHARS, "...").replace("\n", "\\n");
      throw StoreException.invalid("%s is \"%s\", not one of %s".formatted(VARIABLE, shown, NAMES));
    }
    return name.isEmpty() ? Optional.empty() : Optional.of(name);
  }

  /** Throws INVALID_INPUT if there is no such. */
  public static Transport named(String name) {
    if (!NAMES.contains(name)) {
      throw StoreException.invalid("a transport is one of " + NAMES);
    }
    return ALL.get(NAMES.indexOf(name));
  }

  /** Whether it maps a volume's memory, so that the volume takes no part in its copies. */
  public static boolean maps(String name) {
    return !(named(name) instanceof RemoteTransport);
  }

  /** Best first, and never empty. A piece on disk is read whatever is forced. */
  public static List<Transport> toTry(
      Optional<String> forced, VolumeInfo holder, Grant piece, boolean isNear) {
    boolean isOffer = !holder.getOffer().isEmpty();
    var able = new ArrayList<>(ALL);
    able.removeIf(
        each -> (isOffer && !each.readsOffers()) || (piece.getOnDisk() && !each.readsFiles()));
    if (forced.isPresent()) {
      Transport only = named(forced.get());
      if (able.contains(only)) {
        return List.of(only);
      }
      if (isOffer) {
        throw new StoreException(
            ErrorCode.TRANSPORT_UNAVAILABLE,
            "%s is forced, and Java reads a direct_rdma writer only by %s"
                .formatted(only.name(), able.getFirst().name()));
      }
    }
    boolean bothHaveRdma = holder.getHasRdma() && UcxTransport.hasRdma();
    able.removeIf(each -> !each.suits(!piece.getGpu().isEmpty(), isNear, bothHaveRdma));
    return List.copyOf(able);
  }

  /** For a volume. A program that forces a mapping passes that on to the store that it starts. */
  public static List<RemoteTransport> toPullBy(Optional<String> forced, VolumeInfo holder) {
    return toTry(forced.filter(name -> !maps(name)), holder, Grant.getDefaultInstance(), false)
        .stream()
        .map(RemoteTransport.class::cast)
        .toList();
  }
}
