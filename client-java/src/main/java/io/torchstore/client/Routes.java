package io.torchstore.client;

import com.google.common.net.HostAndPort;
import com.google.common.net.InetAddresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.choice.Carriers;
import io.torchstore.transport.copy.CarriedRoute;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.copy.Route;
import io.torchstore.transport.cudaipc.CudaIpcRoute;
import io.torchstore.transport.shm.ShmRoute;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Says which transports to try for a piece. */
record Routes(@Nullable Transport forced, Carriers carriers, Copier copier) {
  /** Best first, and never empty. Any but the first is a fallback. */
  List<Route> to(Link link, Grant grant, Call call) {
    if (link.isOffer()) {
      if (forced != null && forced != Transport.TCP) {
        throw new StoreException(
            ErrorCode.TRANSPORT_UNAVAILABLE,
            "%s is forced, and Java reads a direct_rdma writer only by tcp".formatted(forced));
      }
      return carried(Transport.TCP, link);
    }
    if (grant.getOnDisk()) {
      // Only the volume can read its files, so there is no memory to map or to get from.
      return forced == Transport.TCP || forced == Transport.GRPC
          ? carried(forced, link)
          : Stream.of(Transport.TCP, Transport.GRPC)
              .flatMap(each -> carried(each, link).stream())
              .toList();
    }
    if (forced != null) {
      return forced.maps() ? List.of(mapped(forced == Transport.SHM, link)) : carried(forced, link);
    }
    var routes = new ArrayList<Route>();
    if (link.isLocal(call) || isLoopback(link.info().getAddress())) {
      routes.add(mapped(grant.getGpu().isEmpty(), link));
    }
    routes.addAll(carried(null, link));
    return List.copyOf(routes);
  }

  private Route mapped(boolean onHost, Link link) {
    return onHost ? new ShmRoute(link.socket()) : new CudaIpcRoute(link.socket(), copier);
  }

  private List<Route> carried(@Nullable Transport only, Link link) {
    return carriers.toTry(Optional.ofNullable(only).map(Transport::toString), link.info()).stream()
        .<Route>map(carrier -> new CarriedRoute(carrier, copier))
        .toList();
  }

  /** Such a volume is on this host, so it is worth a warning that its socket is out of reach. */
  private static boolean isLoopback(String address) {
    String host = HostAndPort.fromString(address).getHost();
    return InetAddresses.isInetAddress(host)
        ? InetAddresses.forString(host).isLoopbackAddress()
        : host.equals("localhost");
  }
}
