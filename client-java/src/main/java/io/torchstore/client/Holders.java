package io.torchstore.client;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.Iterables;
import com.google.common.collect.Lists;
import com.google.common.collect.Maps;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.cuda.Device;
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

  /** By piece, the holder or relay that the plan gives this node. */
  private final Map<Long, String> inTurn = new HashMap<>();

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
    if (located.getTurnsCount() > 0 && connection.forced == null) {
      takeTurns(located);
    }
  }

  private void takeTurns(Located located) {
    List<String> own = Lists.transform(connection.links.local(call), HolderConnection::id);
    int turn = Iterables.indexOf(located.getTurnsList(), own::contains);
    for (int place = 0; turn >= 0 && place < located.getPiecesCount(); place++) {
      PieceInfo piece = located.getPieces(place);
      if (piece.getRelaysCount() > 0) {
        var planned = new ArrayList<>(keepersAmong(piece.getHoldersList()));
        planned.addAll(piece.getRelaysList());
        inTurn.put(piece.getId(), planned.get((turn + place) % planned.size()));
      }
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

  /**
   * This node, or the one whose turn it is, or any, so that readers spread. Throws if none is left.
   */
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
                .thenComparing(holder -> info(holder).getAway())
                .thenComparingInt(this::rankOnThisNode)
                .thenComparing(holder -> !holder.getVolume().equals(inTurn.get(piece.getId()))));
    return new Choice(
        link(best),
        left.size() > 1 ? Call.BRIEF_PATIENCE : Call.PATIENCE,
        best.getIsCopy() ? OptionalLong.of(piece.getId()) : OptionalLong.empty());
  }

  /** Of this node's replicas, one that can be mapped comes first, and then one on a GPU. */
  private int rankOnThisNode(Holder holder) {
    String gpu = holder.getGpu();
    if (gpu.isEmpty() || !link(holder).isLocal(call)) {
      return 0;
    }
    boolean maps =
        connection.forced == null
            ? Device.isAnyInUse() && link(holder).whyUnmapped(gpu).isEmpty()
            : connection.forced == Transport.CUDA_IPC;
    return maps ? -1 : 1;
  }

  private Map<Long, List<String>> keepers() {
    return Map.copyOf(Maps.transformValues(byPiece, Holders::keepersAmong));
  }

  private static List<String> keepersAmong(List<Holder> holders) {
    return holders.stream().filter(each -> !each.getIsCopy()).map(Holder::getVolume).toList();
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
