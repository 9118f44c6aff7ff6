package io.torchstore.protocol.layout;

import static java.util.Objects.requireNonNull;

import io.torchstore.protocol.StoreException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** Checks that the writers of a version, together, give each element of each entry. */
public final class Coverage {
  /** One form of one schema, with the boxes of all the writers who share that schema. */
  private static final class Cut {
    final Form form;
    final Set<Box> boxes = new LinkedHashSet<>();

    Cut(Form form) {
      this.form = form;
    }
  }

  private record Entry(String label, List<Cut> cuts) {}

  private Coverage() {}

  /** Refuses a gap, boxes that overlap without being equal, and writers who disagree. */
  public static void check(Collection<Layout> layouts) {
    var schemas = new LinkedHashMap<BlobId, Schema>();
    var cuts = new LinkedHashMap<BlobId, List<Cut>>();
    for (Layout layout : layouts) {
      Schema schema = layout.schema();
      schemas.putIfAbsent(schema.id(), schema);
      List<Cut> ofSchema =
          cuts.computeIfAbsent(schema.id(), _ -> schema.forms().stream().map(Cut::new).toList());
      layout.boxes().forEach(each -> ofSchema.get(each.form()).boxes.add(each.box()));
    }
    var entries = new LinkedHashMap<String, Entry>();
    cuts.forEach((id, ofSchema) -> collect(requireNonNull(schemas.get(id)), ofSchema, entries));
    schemas.values().forEach(schema -> checkContainers(schema, entries));

    // Entries that are cut alike, as most are, are checked once.
    var checked = new HashSet<List<Cut>>();
    for (Entry entry : entries.values()) {
      if (checked.add(entry.cuts())) {
        checkTiling(entry);
      }
    }
  }

  private static void collect(Schema schema, List<Cut> cuts, Map<String, Entry> entries) {
    for (int node = 0; node < schema.nodeCount(); node++) {
      if (schema.formOf(node) != Schema.CONTAINER) {
        String label = schema.entry(node);
        List<Cut> known =
            entries
                .computeIfAbsent(schema.name(node), _ -> new Entry(label, new ArrayList<>()))
                .cuts();
        known.add(cuts.get(schema.formOf(node)));
        schema.checkSameForm(node, known.getFirst().form);
      }
    }
  }

  private static void checkContainers(Schema schema, Map<String, Entry> entries) {
    for (int node = 1; node < schema.nodeCount(); node++) {
      if (schema.formOf(node) == Schema.CONTAINER && entries.containsKey(schema.name(node))) {
        throw StoreException.invalid(
            "%s is both a value and a dict or list of values".formatted(schema.entry(node)));
      }
    }
  }

  private static void checkTiling(Entry entry) {
    Form form = entry.cuts().getFirst().form;
    var boxes =
        new ArrayList<>(
            entry.cuts().stream().flatMap(cut -> cut.boxes.stream()).distinct().toList());
    checkDisjoint(entry.label(), boxes, form.shape().size());
    long covered = boxes.stream().mapToLong(Box::elements).sum();
    if (covered != form.elements()) {
      throw StoreException.invalid(
          "%s: the writers' boxes leave a gap: they cover %d of the %d elements of %s"
              .formatted(entry.label(), covered, form.elements(), form.shape()));
    }
  }

  /** Sweeps along the dimension that is cut most often, where few boxes lie side by side. */
  private static void checkDisjoint(String label, List<Box> boxes, int rank) {
    if (boxes.size() < 2) {
      return;
    }
    int along =
        IntStream.range(0, rank)
            .boxed()
            .max(
                Comparator.comparingLong(
                    d -> boxes.stream().map(box -> box.start(d)).distinct().count()))
            .orElseThrow();
    boxes.sort(Comparator.comparingLong(box -> box.start(along)));
    for (int i = 0; i < boxes.size(); i++) {
      Box box = boxes.get(i);
      for (int j = i + 1; j < boxes.size() && boxes.get(j).start(along) < box.end(along); j++) {
        if (box.overlaps(boxes.get(j))) {
          throw StoreException.invalid("%s: %s overlaps %s".formatted(label, box, boxes.get(j)));
        }
      }
    }
  }
}
