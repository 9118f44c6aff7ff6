package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A version that its writers have not finished. Owns what each rank has done so far. A rank's first
 * piece has the slot with its number, and later pieces those after the last rank's.
 */
final class OpenVersion {
  enum Progress {
    WRITING,
    /** The writer has finished, and the piece's replicas have not. */
    REPLICATING,
    SEALED,
    /** Its piece is freed, and its boxes stay its own for a retry. */
    FAILED
  }

  /** {@code setbacks} counts the failed attempts to make a replica. */
  record Slot(
      Put put,
      String clientId,
      String metadata,
      long ttlMillis,
      Piece piece,
      Progress progress,
      int setbacks) {
    boolean isInFlight() {
      return progress == Progress.WRITING || progress == Progress.REPLICATING;
    }
  }

  private record Claim(BlobId schema, Layout.FormBox box) {}

  final long number;
  final Series series;
  long touchedMillis;

  /** A later version of the key has committed, so this one can never be newest. */
  boolean overtaken;

  /** If it is a batch of a queue. */
  @Nullable Items items;

  private final NavigableMap<Integer, Slot> slots = new TreeMap<>();
  private final Set<Claim> claims = new HashSet<>();
  final Agreement agreement = new Agreement();

  /** The slots whose writers have yet to open their next piece, by the id of their put. */
  private final Map<String, Integer> unfollowed = new HashMap<>();

  private int joined;
  private int sealed;

  OpenVersion(long number, Series series) {
    this.number = number;
    this.series = series;
  }

  @Nullable Slot slot(int index) {
    return slots.get(index);
  }

  /** That of the slot which a put would take now. */
  int indexFor(Put put) {
    return put.isFirst() ? put.writer().rank() : Math.max(series.size(), slots.lastKey() + 1);
  }

  Map<Integer, Slot> byIndex() {
    return Collections.unmodifiableMap(slots);
  }

  /** That put's slot, if its writer has yet to open the next piece. */
  Optional<Slot> unfollowed(String putId) {
    return Optional.ofNullable(unfollowed.get(putId)).map(slots::get);
  }

  Stream<Slot> unfollowed() {
    return unfollowed.values().stream().sorted().map(slots::get);
  }

  boolean isEmpty() {
    return slots.isEmpty();
  }

  List<Slot> slots() {
    return List.copyOf(slots.values());
  }

  /** How many writers have opened their last piece. */
  int joined() {
    return joined;
  }

  /** How many have sealed it. */
  int sealed() {
    return sealed;
  }

  Schema firstSchema() {
    return slots.firstEntry().getValue().piece().layout().schema();
  }

  /** Whether the rank has yet to put, or must put again. */
  boolean lacks(int rank) {
    Slot slot = slots.get(rank);
    return slot == null || slot.progress() == Progress.FAILED;
  }

  boolean isBeingWritten() {
    return slots.values().stream().anyMatch(Slot::isInFlight);
  }

  /** The pieces that take memory. */
  List<Piece> pieces() {
    return slots.values().stream()
        .filter(slot -> slot.progress() != Progress.FAILED)
        .map(Slot::piece)
        .toList();
  }

  /** The layouts of the ranks so far, and one more. */
  List<Layout> layoutsWith(Layout layout) {
    var layouts = new ArrayList<Layout>();
    slots.values().forEach(slot -> layouts.add(slot.piece().layout()));
    layouts.add(layout);
    return layouts;
  }

  /** The boxes that an earlier rank stores. A rank that puts again keeps what it had. */
  BitSet skippedBy(int index, Layout layout) {
    Slot earlier = slots.get(index);
    if (earlier != null) {
      return earlier.piece().skipped();
    }
    var skipped = new BitSet(0);
    for (int i = 0; i < layout.boxes().size(); i++) {
      skipped.set(i, claims.contains(new Claim(layout.schema().id(), layout.boxes().get(i))));
    }
    return skipped;
  }

  void join(Slot slot) {
    Put put = slot.put();
    int index = indexFor(put);
    boolean isNew = slots.put(index, slot) == null;
    unfollowed.remove(put.follows());
    if (put.more()) {
      unfollowed.put(put.id(), index);
    } else {
      joined += isNew ? 1 : 0;
      sealed += slot.progress() == Progress.SEALED ? 1 : 0;
    }
    if (series.size() > 1) {
      Layout layout = slot.piece().layout();
      layout.boxes().forEach(box -> claims.add(new Claim(layout.schema().id(), box)));
    }
  }

  void advance(int index, Progress next, int setbacks) {
    Slot slot = requireNonNull(slots.get(index));
    slots.put(
        index,
        new Slot(
            slot.put(),
            slot.clientId(),
            slot.metadata(),
            slot.ttlMillis(),
            slot.piece(),
            next,
            setbacks));
    sealed += next == Progress.SEALED && !slot.put().more() ? 1 : 0;
  }

  /** Metadata and TTL come from the lowest rank that gave them. */
  Version committed(long nowMillis) {
    String metadata =
        slots.values().stream()
            .map(Slot::metadata)
            .filter(text -> !text.isEmpty())
            .findFirst()
            .orElse("");
    OptionalLong ttl =
        slots.values().stream().mapToLong(Slot::ttlMillis).filter(millis -> millis > 0).findFirst();
    long expiresAt = ttl.isPresent() ? nowMillis + ttl.getAsLong() : Version.NEVER;
    return new Version(
        series.key(), number, series.step(), series.run(), metadata, expiresAt, pieces(), false);
  }
}
