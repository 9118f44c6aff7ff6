package io.torchstore.controller.catalog;

import java.util.BitSet;
import java.util.List;

/** What a rank says of the values in its boxes. common.proto says what each field means. */
public sealed interface Checksums {
  Checksums NONE = new Samples(List.of());

  record Whole(BitSet omitted, List<Long> values) implements Checksums {}

  /** All that format 1 has. They cannot be compared with whole ones. */
  record Samples(List<Sample> samples) implements Checksums {}

  record Sample(int node, int box, int checksum) {}
}
