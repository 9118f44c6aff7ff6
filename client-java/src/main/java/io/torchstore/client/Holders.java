package io.torchstore.client;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.Maps;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Holder;
import io.torchstore.wire.Located;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.VolumeInfo;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** Chooses where one read takes each piece from. A holder that has failed is not asked again. */
final class Holders {
  /**
   * Pieces with equal choices share a lease, which holds all or none. A copy may have been evicted
   * alone, so its piece's id keeps it apart.
   */
  record Choice(HolderConnection link, Duration patience, OptionalLong copyOf) {}

  private record Copy(String volume, long piece) {}

  private final Connection connection;
  private final String key;
  private final long version;
  private final Call call;
  private final Map<String, VolumeInfo> volumes = new HashMap<>();
  private final Map<Long, List<Holder>> byPiece = new HashMap<>();
  private final Map<Copy, StoreException> evictions = new HashMap<>();
  private final Map<String, StoreException> silences = new HashMap<>();

  Holders(Connection connection, String key, Located located, Call call) {
    this.connection = connection;
    this.key = key;
    this.version = located.getVersion().getNumber();
    this.call = call;
    learn(located);
  }

  private void learn(Located located) {
    located.getVolumesList().forEach(volume -> volumes.put(volume.getRef().getId(), volume));
    for (PieceInfo piece : located.getPiecesList()) {
      var holders = new LinkedHashSet<>(piece.getHoldersList());
      if (connection.forced == null) {
        piece
            .getRelaysList()
            .forEach(id -> holders.add(Holder.newBuilder().setVolume(id).setIsCopy(true).build()));
      }
      byPiece.put(piece.getId(), List.copyOf(holders));
    }
  }

  private List<Holder> all(PieceInfo piece) {
    return requireNonNull(byPiece.get(piece.getId()));
  }

  private VolumeInfo info(Holder holder) {
    return requireNonNull(volumes.get(holder.getVolume()));
  }

  private HolderConnection link(Holder holder) {
    return connection.links.to(info(holder));
  }

  /** Whether only other nodes' volumes keep it. */
  synchronized boolean isFar(PieceInfo piece) {
    return all(piece).stream()
        .filter(holder -> !holder.getIsCopy())
        .map(this::link)
        .noneMatch(l -> l.isOffer() || l.isLocal(call));
  }

  /** This node, or else any of the others, so that readers spread. Throws if none is left. */
  synchronized Choice choose(PieceInfo piece) {
    List<Holder> left = untried(piece);
    if (left.isEmpty()) {
      // Other nodes may have made copies since the version was located.
      // A drain may have moved pieces too, and one of those fails a whole lease.
      Map<Long, List<String>> before = keepers();
      learn(connection.controller.locate(key, OptionalLong.of(version), call));
      if (!keepers().equals(before)) {
        evictions.clear();
      }
      left = untried(piece);
    }
    if (left.isEmpty()) {
      throw whyNone(piece);
    }
    Collections.shuffle(left);
    Holder best =
        Collections.min(
            left,
            Comparator.comparing((Holder holder) -> !link(holder).isLocal(call))
                .thenComparing(holder -> info(holder).getAway()));
    return new Choice(
        link(best),
        left.size() > 1 ? Call.BRIEF_PATIENCE : Call.PATIENCE,
        best.getIsCopy() ? OptionalLong.of(piece.getId()) : OptionalLong.empty());
  }

  private Map<Long, List<String>> keepers() {
    return Map.copyOf(
        Maps.transformValues(
            byPiece,
            holders ->
                holders.stream().filter(h -> !h.getIsCopy()).map(Holder::getVolume).toList()));
  }

  private List<Holder> untried(PieceInfo piece) {
    var left = new ArrayList<>(all(piece));
    left.removeIf(holder -> failureOf(holder, piece) != null);
    return left;
  }

  private @Nullable StoreException failureOf(Holder holder, PieceInfo piece) {
    return evictions.getOrDefault(
        new Copy(holder.getVolume(), piece.getId()), silences.get(holder.getVolume()));
  }

  /** The first holder's failure says most: the others have only copies, which come and go. */
  private StoreException whyNone(PieceInfo piece) {
    return all(piece).isEmpty()
        ? new StoreException(ErrorCode.VERSION_LOST, "no volume holds one of its pieces")
        : requireNonNull(failureOf(all(piece).getFirst(), piece));
  }

  synchronized void giveUp(HolderConnection link, PieceInfo piece, StoreException failure) {
    if (failure.code() == ErrorCode.UNAVAILABLE) {
      silences.put(link.id(), failure);
    } else {
      evictions.put(new Copy(link.id(), piece.getId()), failure);
    }
  }
}
