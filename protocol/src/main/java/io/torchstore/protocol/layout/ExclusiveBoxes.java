package io.torchstore.protocol.layout;

import com.google.common.collect.HashMultiset;
import com.google.common.collect.ListMultimap;
import com.google.common.collect.MultimapBuilder;
import com.google.common.collect.Multimaps;
import com.google.common.collect.Multiset;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Finds the boxes of a version that only one writer claims, and that nothing can contradict. */
public final class ExclusiveBoxes {
  /** One form of one schema. */
  private record Cut(BlobId schema, int form) {}

  private record Claim(Cut cut, Box box) {}

  private ExclusiveBoxes() {}

  /** By layout, a bit for each of its boxes. {@code layouts} has one for each rank. */
  public static Map<BlobId, BitSet> of(Collection<Layout> layouts) {
    ListMultimap<Cut, Box> claims = MultimapBuilder.hashKeys().arrayListValues().build();
    var schemas = new HashMap<BlobId, Schema>();
    for (Layout layout : layouts) {
      BlobId schema = layout.schema().id();
      schemas.put(schema, layout.schema());
      layout.boxes().forEach(each -> claims.put(new Cut(schema, each.form()), each.box()));
    }
    var shared = new HashSet<Claim>();
    for (List<Cut> cuts : cutsOfEntries(schemas.values())) {
      Multiset<Box> counts = HashMultiset.create();
      cuts.forEach(cut -> counts.addAll(claims.get(cut)));
      for (Box box : counts.elementSet()) {
        if (counts.count(box) > 1) {
          cuts.forEach(cut -> shared.add(new Claim(cut, box)));
        }
      }
    }
    var exclusive = new HashMap<BlobId, BitSet>();
    layouts.forEach(layout -> exclusive.computeIfAbsent(layout.id(), _ -> without(shared, layout)));
    return exclusive;
  }

  /** Entries that are cut alike, as most are, count once. */
  private static Set<List<Cut>> cutsOfEntries(Collection<Schema> schemas) {
    ListMultimap<String, Cut> byName = MultimapBuilder.hashKeys().arrayListValues(1).build();
    for (Schema schema : schemas) {
      for (int node = 0; node < schema.nodeCount(); node++) {
        if (schema.formOf(node) != Schema.CONTAINER) {
          byName.put(schema.name(node), new Cut(schema.id(), schema.formOf(node)));
        }
      }
    }
    return new HashSet<>(Multimaps.asMap(byName).values());
  }

  private static BitSet without(Set<Claim> shared, Layout layout) {
    var boxes = new BitSet();
    for (int i = 0; i < layout.boxes().size(); i++) {
      Layout.FormBox each = layout.boxes().get(i);
      boxes.set(
          i, !shared.contains(new Claim(new Cut(layout.schema().id(), each.form()), each.box())));
    }
    return boxes;
  }
}
