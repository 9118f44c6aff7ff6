package io.torchstore.controller.catalog;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import java.util.BitSet;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** Owns the checksums of an open version, and refuses ranks that claim one box and disagree. */
final class Agreement {
  private static final long MAY_DIFFER = 0;

  record Claim(String entry, Box box, boolean sampled) {}

  record Checksum(int rank, long value) {}

  final Map<Claim, Checksum> first = new LinkedHashMap<>();

  /** By rank: the boxes of which it gave no checksum, if any. */
  final Map<Integer, BitSet> omitted = new TreeMap<>();

  void add(int rank, Layout layout, Checksums checksums) {
    omitted.remove(rank);
    switch (checksums) {
      case Checksums.Whole whole -> add(rank, layout, whole);
      case Checksums.Samples(List<Checksums.Sample> samples) ->
          samples.forEach(sample -> add(rank, layout, sample));
    }
  }

  private void add(int rank, Layout layout, Checksums.Whole whole) {
    Schema schema = layout.schema();
    Iterator<Long> values = whole.values().iterator();
    BitSet skipped = whole.omitted();
    for (int i = skipped.nextClearBit(0);
        i < layout.boxes().size();
        i = skipped.nextClearBit(i + 1)) {
      Layout.FormBox each = layout.boxes().get(i);
      for (int node : schema.nodesOf(each.form())) {
        if (!values.hasNext()) {
          throw StoreException.invalid("rank %d gave too few checksums".formatted(rank));
        }
        long value = values.next();
        if (value != MAY_DIFFER) {
          compare(schema, node, each.box(), false, new Checksum(rank, value));
        }
      }
    }
    if (!skipped.isEmpty()) {
      omitted.put(rank, skipped);
    }
  }

  private void add(int rank, Layout layout, Checksums.Sample sample) {
    Schema schema = layout.schema();
    Limits.check("a sample's node", sample.node(), schema.nodeCount() - 1L);
    int form = schema.formOf(sample.node());
    List<Box> boxes = form == Schema.CONTAINER ? List.of() : layout.boxesOf(form);
    Limits.check("a sample's box", sample.box(), boxes.size() - 1L);
    compare(
        schema,
        sample.node(),
        boxes.get(sample.box()),
        true,
        new Checksum(rank, sample.checksum()));
  }

  private void compare(Schema schema, int node, Box box, boolean sampled, Checksum own) {
    Checksum other = first.putIfAbsent(new Claim(schema.name(node), box, sampled), own);
    if (other == null || other.value == own.value) {
      return;
    }
    boolean isAll = box.elements() == schema.forms().get(schema.formOf(node)).elements();
    String both =
        "%s: ranks %d and %d both claim".formatted(schema.entry(node), other.rank, own.rank);
    throw StoreException.invalid(
        isAll && !sampled
            ? both
                + " all of it, with different values. Give each value a name of its own. Only if"
                + " any one rank's will do, as for running statistics, name it in may_differ."
            : "%s %s, with different values. Check their offsets.".formatted(both, box));
  }

  /** Whether the rank has left out a box that another claims. */
  boolean lacksShared(int rank, BitSet exclusive) {
    var unchecked = (BitSet) omitted.getOrDefault(rank, new BitSet()).clone();
    unchecked.andNot(exclusive);
    return !unchecked.isEmpty();
  }
}
