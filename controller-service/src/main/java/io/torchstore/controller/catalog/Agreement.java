package io.torchstore.controller.catalog;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** Owns the checksums of an open version, and refuses ranks that claim one box and disagree. */
final class Agreement {
  private static final long MAY_DIFFER = 0;

  /**
   * The entries of one shape, which are mostly cut alike. A run's first version has a checksum for
   * each entry of each rank, which may be millions, so none gets an object of its own.
   */
  static final class Table {
    final Map<String, Integer> rows = new LinkedHashMap<>();
    final Map<Box, Column> columns = new LinkedHashMap<>();
  }

  /** By row: the first checksum of that entry's box, or 0, and who gave it. */
  static final class Column {
    long[] values = {};
    int[] ranks = {};
  }

  record Sampled(String entry, Box box) {}

  record Checksum(int rank, int value) {}

  /** By shape. */
  final Map<List<Long>, Table> tables = new LinkedHashMap<>();

  final Map<Sampled, Checksum> samples = new LinkedHashMap<>();

  /** By slot: the boxes of which its rank gave no checksum, if any. */
  final Map<Integer, BitSet> omitted = new TreeMap<>();

  void add(int slot, int rank, Layout layout, Checksums checksums) {
    omitted.remove(slot);
    switch (checksums) {
      case Checksums.Whole whole -> add(slot, rank, layout, whole);
      case Checksums.Samples(List<Checksums.Sample> some) ->
          some.forEach(sample -> add(rank, layout, sample));
    }
  }

  private void add(int slot, int rank, Layout layout, Checksums.Whole whole) {
    Schema schema = layout.schema();
    BitSet skipped = whole.omitted();
    List<Layout.FormBox> given =
        IntStream.range(0, layout.boxes().size())
            .filter(box -> !skipped.get(box))
            .mapToObj(layout.boxes()::get)
            .toList();
    long due = given.stream().mapToLong(each -> schema.nodesOf(each.form()).size()).sum();
    if (due != whole.values().size()) {
      throw StoreException.invalid(
          "rank %d gave %d checksums for %d boxes".formatted(rank, whole.values().size(), due));
    }
    Iterator<Long> values = whole.values().iterator();
    given.forEach(each -> compare(rank, schema, each, values));
    if (!skipped.isEmpty()) {
      omitted.put(slot, skipped);
    }
  }

  private void compare(int rank, Schema schema, Layout.FormBox claim, Iterator<Long> values) {
    Form form = schema.forms().get(claim.form());
    List<Integer> nodes = schema.nodesOf(claim.form());
    Table table = tables.computeIfAbsent(form.shape(), _ -> new Table());
    int[] rows =
        nodes.stream()
            .mapToInt(node -> table.rows.computeIfAbsent(schema.name(node), _ -> table.rows.size()))
            .toArray();
    Column column = table.columns.computeIfAbsent(claim.box(), _ -> new Column());
    if (column.values.length < table.rows.size()) {
      column.values = Arrays.copyOf(column.values, table.rows.size());
      column.ranks = Arrays.copyOf(column.ranks, table.rows.size());
    }
    for (int i = 0; i < rows.length; i++) {
      int row = rows[i];
      long value = values.next();
      if (value == MAY_DIFFER || value == column.values[row]) {
        continue;
      }
      if (column.values[row] != MAY_DIFFER) {
        String entry = schema.entry(nodes.get(i));
        throw claim.box().elements() == form.elements()
            ? differInAll(entry, column.ranks[row], rank)
            : differIn(claim.box(), entry, column.ranks[row], rank);
      }
      column.values[row] = value;
      column.ranks[row] = rank;
    }
  }

  private void add(int rank, Layout layout, Checksums.Sample sample) {
    Schema schema = layout.schema();
    Limits.check("a sample's node", sample.node(), schema.nodeCount() - 1L);
    int form = schema.formOf(sample.node());
    List<Box> boxes = form == Schema.CONTAINER ? List.of() : layout.boxesOf(form);
    Limits.check("a sample's box", sample.box(), boxes.size() - 1L);
    Box box = boxes.get(sample.box());
    Checksum other =
        samples.putIfAbsent(
            new Sampled(schema.name(sample.node()), box), new Checksum(rank, sample.checksum()));
    if (other != null && other.value != sample.checksum()) {
      throw differIn(box, schema.entry(sample.node()), other.rank, rank);
    }
  }

  private static StoreException differIn(Box box, String entry, int first, int second) {
    return StoreException.invalid(
        "%s: ranks %d and %d both claim %s, with different values. Check their offsets."
            .formatted(entry, first, second, box));
  }

  private static StoreException differInAll(String entry, int first, int second) {
    return StoreException.invalid(
        ("%s: ranks %d and %d both claim all of it, with different values. Give each value a name"
                + " of its own. Only if any one rank's will do, as for running statistics, name it"
                + " in may_differ.")
            .formatted(entry, first, second));
  }

  /** Whether that slot's rank has left out a box that another claims. */
  boolean lacksShared(int slot, BitSet exclusive) {
    var unchecked = (BitSet) omitted.getOrDefault(slot, new BitSet()).clone();
    unchecked.andNot(exclusive);
    return !unchecked.isEmpty();
  }
}
