package io.torchstore.controller.copies;

import com.google.common.collect.Maps;
import com.google.common.hash.Hashing;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.Supplier;

/**
 * Owns what each node has read of a key's last versions without pulling, and from that the relays
 * of its next. A piece is taken to be read as the earlier one in its place was.
 */
public final class Relays {
  private static final int KEYS = 256;

  /** A node may skip some, and is forgotten after so many. */
  private static final int VERSIONS = 8;

  /** A piece that has no home gets no relay. */
  public record Located(long id, long sizeBytes, List<String> homes) {}

  /** As in the message Located. The relays are by piece. */
  public record Plan(Map<Long, List<String>> relays, List<String> turns) {}

  /** One node's, by the pieces' places. */
  @SuppressWarnings("ArrayRecordComponent") // It is never compared.
  private record Reads(long turn, long[] sizeBytes, long[] partialBytes) {}

  private static final class History {
    final Map<String, Reads> byVolume = new HashMap<>();
    long version;
    long turn;
    Plan plan = new Plan(Map.of(), List.of());
  }

  @SuppressWarnings("ArrayRecordComponent")
  private record Place(History history, long turn, long[] sizeBytes, int index) {}

  private final LinkedHashMap<Object, History> byKey = new LinkedHashMap<>();
  private final Map<Long, Place> byPiece = new HashMap<>();

  /** It is made when a version is first located, and an older version has none. */
  public synchronized Plan of(
      Object key, long version, Supplier<List<Located>> pieces, Predicate<String> isUp) {
    History history = byKey.getOrDefault(key, new History());
    byKey.putLast(key, history);
    if (byKey.size() > KEYS) {
      byKey.pollFirstEntry();
    }
    if (version > history.version) {
      history.version = version;
      long turn = ++history.turn;
      history
          .byVolume
          .entrySet()
          .removeIf(each -> each.getValue().turn + VERSIONS < turn || !isUp.test(each.getKey()));
      plan(history, pieces.get());
    }
    return history.plan;
  }

  private void plan(History history, List<Located> pieces) {
    long[] sizeBytes = pieces.stream().mapToLong(Located::sizeBytes).toArray();
    history.byVolume.values().removeIf(each -> !Arrays.equals(each.sizeBytes, sizeBytes));
    var wanted = new LinkedHashMap<Long, RelayPlan.Wanted>();
    for (int index = 0; index < pieces.size(); index++) {
      Located piece = pieces.get(index);
      if (!piece.homes.isEmpty()) {
        byPiece.put(piece.id, new Place(history, history.turn, sizeBytes, index));
        wanted.put(
            piece.id,
            new RelayPlan.Wanted(
                piece.sizeBytes, piece.homes, readsOf(history, index, piece.homes)));
      }
    }
    Iterator<List<String>> planned = RelayPlan.of(List.copyOf(wanted.values())).iterator();
    Map<Long, List<String>> relays = Maps.toMap(wanted.keySet(), _ -> planned.next());
    // Not by name: nodes that want the same pieces are often every second or fourth.
    var turns = new ArrayList<>(history.byVolume.keySet());
    turns.sort(
        Comparator.comparingInt(id -> Hashing.murmur3_32_fixed().hashUnencodedChars(id).asInt()));
    history.plan =
        new Plan(relays, relays.values().stream().allMatch(List::isEmpty) ? List.of() : turns);
  }

  private static Map<String, Long> readsOf(History history, int index, List<String> homes) {
    var reads = new HashMap<String, Long>();
    history.byVolume.forEach((volume, its) -> {
      if (its.partialBytes[index] > 0 && !homes.contains(volume)) {
        reads.put(volume, its.partialBytes[index]);
      }
    });
    return reads;
  }

  /** Takes the place of what that volume has said of the piece before. */
  public synchronized void note(String volume, long piece, long partialBytes) {
    Place place = byPiece.get(piece);
    if (place == null) {
      return;
    }
    Reads reads = place.history.byVolume.get(volume);
    if (reads == null || reads.turn < place.turn) {
      reads = new Reads(place.turn, place.sizeBytes, new long[place.sizeBytes.length]);
      place.history.byVolume.put(volume, reads);
    }
    if (reads.turn == place.turn) {
      reads.partialBytes[place.index] = partialBytes;
    }
  }

  synchronized void forget(long piece) {
    byPiece.remove(piece);
  }
}
