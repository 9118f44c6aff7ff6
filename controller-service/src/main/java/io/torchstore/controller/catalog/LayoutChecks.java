package io.torchstore.controller.catalog;

import com.google.common.collect.Lists;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Coverage;
import io.torchstore.protocol.layout.ExclusiveBoxes;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Checks each writer's layout against its version. Remembers what passed, by hash. */
final class LayoutChecks {
  private final Recent<List<BlobId>, Boolean> agreeing = new Recent<>(16_384);
  private final Recent<Set<BlobId>, Boolean> covering = new Recent<>(1024);
  private final Recent<List<BlobId>, Map<BlobId, BitSet>> exclusive = new Recent<>(256);

  /** The last rank to arrive finds a gap, before it has copied a byte. */
  void check(OpenVersion version, Put put, Layout layout) {
    int index = version.indexFor(put);
    Limits.check("the number of a version's pieces", index + 1L, Limits.WRITERS);
    OpenVersion.Slot earlier = version.slot(index);
    if (earlier != null) {
      if (put.more() || !earlier.piece().layout().id().equals(layout.id())) {
        throw StoreException.invalid(
            "rank %d put this step again with other entries or boxes".formatted(index));
      }
      return;
    }
    if (!version.isEmpty()) {
      Schema first = version.firstSchema();
      once(
          agreeing,
          List.of(first.id(), layout.schema().id()),
          () -> layout.schema().checkAgreesWith(first));
    }
    if (!put.more() && version.joined() + 1 == version.series.size()) {
      checkCovers(version.layoutsWith(layout));
    }
  }

  void checkCovers(List<Layout> all) {
    once(covering, Set.copyOf(Lists.transform(all, Layout::id)), () -> Coverage.check(all));
  }

  /** By layout. What it returns is shared, and must not be changed. */
  Map<BlobId, BitSet> exclusiveBoxes(OpenVersion version) {
    List<Layout> all = version.slots().stream().map(slot -> slot.piece().layout()).toList();
    List<BlobId> ids = all.stream().map(Layout::id).toList();
    Map<BlobId, BitSet> boxes = exclusive.get(ids);
    if (boxes == null) {
      boxes = ExclusiveBoxes.of(all);
      exclusive.put(ids, boxes);
    }
    return boxes;
  }

  private static <K> void once(Recent<K, Boolean> passed, K key, Runnable check) {
    if (passed.get(key) == null) {
      check.run();
      passed.put(key, true);
    }
  }
}
