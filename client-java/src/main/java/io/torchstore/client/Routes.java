package io.torchstore.client;

import com.google.common.net.HostAndPort;
import com.google.common.net.InetAddresses;
import io.torchstore.transport.Route;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.registry.Transports;
import io.torchstore.wire.Grant;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Says which transports to try for a piece. */
record Routes(@Nullable Transport forced, Copier copier) {
  /** Best first, and never empty. Any but the first is a fallback. */
  List<Route> to(HolderConnection link, Grant grant, Call call) {
    boolean isNear =
        !link.isOffer() && (link.isLocal(call) || isLoopback(link.info().getAddress()));
    Optional<String> only = Optional.ofNullable(forced).map(Transport::toString);
    return Transports.toTry(only, link.info(), grant, isNear).stream()
        .map(each -> each.route(link.socket(), copier))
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
