package io.torchstore.protocol.plan;

import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** The entries of a version, over all its writers. Immutable. */
public final class Contents {
  /** One form of one schema. */
  public record Home(BlobId schema, int form) {}

  /** Where the writers of one schema have an entry. */
  public record Slot(Home home, int index) {}

  private final List<Layout> layouts;
  private final Map<String, Form> forms = new LinkedHashMap<>();
  private final Map<String, List<Slot>> slots = new HashMap<>();
  private final Map<Home, Set<Box>> boxes = new HashMap<>();

  /** Takes one layout for each piece. */
  public Contents(List<Layout> layouts) {
    this.layouts = List.copyOf(layouts);
    var seen = new HashSet<BlobId>();
    for (Layout layout : layouts) {
      Schema schema = layout.schema();
      if (seen.add(schema.id())) {
        add(schema);
      }
      for (Layout.FormBox each : layout.boxes()) {
        boxes
            .computeIfAbsent(new Home(schema.id(), each.form()), _ -> new HashSet<>())
            .add(each.box());
      }
    }
  }

  /** The first writer's. */
  public String attachment() {
    return layouts.getFirst().schema().attachment();
  }

  private void add(Schema schema) {
    for (int node = 0; node < schema.nodeCount(); node++) {
      int form = schema.formOf(node);
      if (form != Schema.CONTAINER) {
        forms.put(schema.name(node), schema.forms().get(form));
        slots
            .computeIfAbsent(schema.name(node), _ -> new ArrayList<>(1))
            .add(new Slot(new Home(schema.id(), form), schema.slotOf(node)));
      }
    }
  }

  public List<Layout> layouts() {
    return layouts;
  }

  public boolean isStateDict() {
    return layouts.getFirst().schema().formOf(0) == Schema.CONTAINER;
  }

  /** By name, in the writers' order. A plain value is one entry with the empty name. */
  public Map<String, Form> forms() {
    return Collections.unmodifiableMap(forms);
  }

  /** Equal for entries that share their bytes in every piece. */
  public List<Slot> slotsOf(String name) {
    return slots.getOrDefault(name, List.of());
  }

  boolean stores(Home home, Box box) {
    return boxes.getOrDefault(home, Set.of()).contains(box);
  }
}
