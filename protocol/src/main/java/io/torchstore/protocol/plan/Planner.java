package io.torchstore.protocol.plan;

import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.plan.Contents.Home;
import io.torchstore.protocol.plan.Contents.Slot;
import io.torchstore.protocol.plan.Copy.Dim;
import io.torchstore.protocol.plan.Copy.End;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Works out which bytes of which pieces belong to the boxes that this process holds. */
public final class Planner {
  /**
   * What parts have in common whose copies differ only in where they start, such as the same shard
   * of a thousand experts. A box that an {@code earlier} home stores too is read from there.
   */
  private record Alike(Box box, Element element, List<Long> strideBytes, List<Home> earlier) {}

  private record Member(int slot, Block block) {}

  private final Contents contents;
  private final Map<Home, Map<Alike, List<Member>>> groups = new HashMap<>();

  /** The parts, by entry, must lie within the shapes that {@code contents} gives. */
  public Planner(Contents contents, Map<String, List<Part>> parts) {
    this.contents = contents;
    parts.forEach((name, held) -> {
      var earlier = new ArrayList<Home>();
      for (Slot slot : contents.slotsOf(name)) {
        var group = groups.computeIfAbsent(slot.home(), _ -> new LinkedHashMap<>());
        for (Part part : held) {
          var alike =
              new Alike(part.box(), part.element(), part.strideBytes(), List.copyOf(earlier));
          group
              .computeIfAbsent(alike, _ -> new ArrayList<>())
              .add(new Member(slot.index(), part.block()));
        }
        earlier.add(slot.home());
      }
    });
  }

  /** The copies for one piece, which leaves the {@code skipped} boxes to other writers. */
  public List<Copy> copies(int piece, List<Integer> skipped) {
    Layout layout = contents.layouts().get(piece);
    var left = new BitSet();
    skipped.forEach(left::set);
    var copies = new ArrayList<Copy>();
    for (Layout.Place place : layout.places(left)) {
      Element stored = Element.of(layout.schema().forms().get(place.form()));
      groups
          .getOrDefault(new Home(layout.schema().id(), place.form()), Map.of())
          .forEach((alike, members) -> {
            if (alike.box.overlaps(place.box())
                && alike.earlier.stream().noneMatch(home -> contents.stores(home, place.box()))) {
              addOverlap(place, stored, alike, members, copies);
            }
          });
    }
    return copies;
  }

  private static void addOverlap(
      Layout.Place place, Element stored, Alike alike, List<Member> members, List<Copy> copies) {
    Box there = place.box();
    var dims = new Dim[there.sizes().size()];
    long stride = stored.sizeBytes();
    long storedStart = place.offset();
    long localStart = 0;
    for (int d = dims.length - 1; d >= 0; d--) {
      long start = Math.max(there.start(d), alike.box.start(d));
      long end = Math.min(there.end(d), alike.box.end(d));
      dims[d] = new Dim(end - start, stride, alike.strideBytes.get(d));
      storedStart += (start - there.start(d)) * stride;
      localStart += (start - alike.box.start(d)) * alike.strideBytes.get(d);
      stride *= there.sizes().get(d);
    }
    List<Dim> shared = Copy.merged(List.of(dims), stored, alike.element);
    var local = new End(alike.element, localStart);
    for (Member member : members) {
      long start = storedStart + member.slot * place.strideBytes();
      copies.add(new Copy(shared, new End(stored, start), local, member.block));
    }
  }
}
