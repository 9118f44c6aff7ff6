package io.torchstore.client;

import static java.util.Objects.requireNonNull;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import io.torchstore.protocol.plan.Checksum;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Planner;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.copy.Copier;
import io.torchstore.wire.Checksums;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.TreeMap;

/**
 * Owns the checksums of one put, by which ranks that claim the same box are compared. They are
 * planned as the copies into a piece that has the boxes to compare, and that is never made.
 */
final class RankChecksums {
  /** Up to here the time saved is not worth a refused put when the ranks' boxes change. */
  private static final long OMITS_NONE_BYTES = 16 << 20;

  private static final long MAY_DIFFER = 0;

  private record Range(long sizeBytes, Checksum checksum) {}

  private final Connection connection;
  private final Call call;
  private final BitSet omitted;
  private final List<Integer> omittedBoxes;
  private final NavigableMap<Long, Range> byOffset = new TreeMap<>();

  /** In the message's order. Tied entries share one. */
  private final List<Optional<Checksum>> inOrder = new ArrayList<>();

  RankChecksums(
      Layout layout,
      ByteString exclusiveBoxes,
      NamePatterns mayDiffer,
      Connection connection,
      Call call) {
    this.connection = connection;
    this.call = call;
    boolean isLarge = layout.size(new BitSet(), 0).dataBytes() > OMITS_NONE_BYTES;
    omitted = isLarge ? BitSet.valueOf(exclusiveBoxes.toByteArray()) : new BitSet();
    omittedBoxes = omitted.stream().boxed().toList();
    Schema schema = layout.schema();
    for (Layout.Place place : layout.places(omitted)) {
      long sizeBytes = place.box().elements() * schema.forms().get(place.form()).elementBytes();
      for (int node : schema.nodesOf(place.form())) {
        long offset = place.offset() + schema.slotOf(node) * place.strideBytes();
        inOrder.add(
            mayDiffer.matches(schema.name(node))
                ? Optional.empty()
                : Optional.of(checksumAt(offset, sizeBytes)));
      }
    }
  }

  private Checksum checksumAt(long offset, long sizeBytes) {
    return byOffset.computeIfAbsent(offset, _ -> new Range(sizeBytes, new Checksum())).checksum;
  }

  /** What is to be added of the planner's parts. */
  List<Copy> wantedOf(Planner planner) {
    return planner.copies(0, omittedBoxes).stream()
        .filter(copy -> {
          Map.Entry<Long, Range> box = byOffset.floorEntry(copy.stored().start());
          return box != null && copy.stored().start() < box.getKey() + box.getValue().sizeBytes;
        })
        .toList();
  }

  /** Several threads may call it at once. */
  void add(List<Copy> wanted) {
    var tasks = new ArrayList<Runnable>();
    for (List<Copy> batch : StridedCopies.batches(wanted, Copier.BUFFER_BYTES)) {
      tasks.add(() -> {
        call.check();
        connection.copier.show(batch, this::addRange);
      });
    }
    connection.workers.runAll(tasks, call);
  }

  private void addRange(Copy copy, MemorySegment bytes) {
    Map.Entry<Long, Range> box = requireNonNull(byOffset.floorEntry(copy.stored().start()));
    box.getValue().checksum.add(copy.stored().start() - box.getKey(), bytes);
  }

  Checksums toWire() {
    var wire = Checksums.newBuilder().setOmitted(ByteString.copyFrom(omitted.toByteArray()));
    inOrder.forEach(each -> wire.addValues(each.map(Checksum::value).orElse(MAY_DIFFER)));
    return wire.build();
  }
}
