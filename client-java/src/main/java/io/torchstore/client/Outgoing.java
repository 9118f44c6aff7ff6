package io.torchstore.client;

import com.google.common.collect.Maps;
import com.google.protobuf.ByteString;
import io.torchstore.client.Holdings.Held;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import io.torchstore.protocol.plan.Contents;
import io.torchstore.protocol.plan.Element;
import io.torchstore.protocol.plan.Part;
import io.torchstore.protocol.plan.Planner;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.LayoutProto.Node;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * What one writer sends: its schema, its layout, and the copies that fill its piece. The schema of
 * a flat state dict is byte for byte Python's, so that ranks of both languages share it.
 */
final class Outgoing {
  /** A form with this writer's boxes. */
  private record Cut(Element element, List<Long> shape, List<Box> boxes) {}

  private record Tie(int form, List<Part> parts) {}

  private final LayoutProto.Schema.Builder schema = LayoutProto.Schema.newBuilder();
  private final LayoutProto.Layout.Builder boxes = LayoutProto.Layout.newBuilder();
  private final Map<Cut, Integer> forms = new HashMap<>();
  private final Map<Tie, Integer> firstNodes = new HashMap<>();
  private final Map<String, List<Part>> stored = new LinkedHashMap<>();

  final List<ByteString> blobs;
  final Layout layout;
  final Set<String> names;

  /** Of those of the entries. */
  Outgoing(
      Holdings holdings,
      Set<String> names,
      boolean isStateDict,
      Casting casting,
      String attachment) {
    this.names = names;
    schema.setAttachment(ByteString.copyFromUtf8(attachment));
    if (isStateDict) {
      schema.addNodes(Node.newBuilder().setText("").setContainer(Node.Container.DICT));
    }
    Maps.filterKeys(holdings.byName(), names::contains)
        .forEach((name, held) -> add(name, held, casting.stored(name, held, holdings.byName())));
    LayoutProto.Schema wire = schema.build();
    ByteString schemaBlob = wire.toByteString();
    var parsed = new Schema(BlobId.of(schemaBlob), wire);
    ByteString layoutBlob = boxes.setSchema(parsed.id().hash()).build().toByteString();
    blobs = List.of(schemaBlob, layoutBlob);
    layout = new Layout(BlobId.of(layoutBlob), parsed, boxes.build());
  }

  private void add(String name, Held held, Element element) {
    var cut = new Cut(element, held.shape(), held.parts().stream().map(Part::box).toList());
    int form = forms.computeIfAbsent(cut, this::addForm);
    var node =
        Node.newBuilder()
            .setText(Checks.text("an entry's name", name, Limits.KEY_BYTES))
            .setForm(form);
    Integer first = firstNodes.putIfAbsent(new Tie(form, held.parts()), schema.getNodesCount());
    if (first == null || held.parts().isEmpty()) {
      stored.put(name, held.parts());
    } else {
      node.setSameAs(first);
    }
    schema.addNodes(node);
  }

  private int addForm(Cut cut) {
    schema
        .addFormsBuilder()
        .setDtype(cut.element.dtype())
        .setElementBytes(cut.element.sizeBytes())
        .addAllShape(cut.shape);
    LayoutProto.Boxes.Builder own = boxes.addFormsBuilder();
    for (Box box : cut.boxes) {
      own.addBoxesBuilder().addAllOffsets(box.offsets()).addAllSizes(box.sizes());
    }
    return schema.getFormsCount() - 1;
  }

  Contents contents() {
    return new Contents(List.of(layout));
  }

  /** Of tied entries it has the first. */
  Planner planner() {
    return new Planner(contents(), stored);
  }
}
