package io.torchstore.protocol.layout;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.primitives.Longs;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.LayoutProto.Node;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** Builds schemas and layouts as a client would send them. */
final class Layouts {
  static final Form OBJECT = new Form("object", 0, List.of());
  static final Node ROOT = Node.newBuilder().setContainer(Node.Container.DICT).build();

  private Layouts() {}

  static Form floats(long... shape) {
    return new Form("float32", 4, Longs.asList(shape));
  }

  static Node dict(int parent, String key) {
    return ROOT.toBuilder().setParent(parent).setText(key).build();
  }

  static Node entry(int parent, String key, int form) {
    return Node.newBuilder().setParent(parent).setText(key).setForm(form).build();
  }

  static Node tied(String key, int form, int sameAs) {
    return entry(0, key, form).toBuilder().setSameAs(sameAs).build();
  }

  static Schema schema(List<Form> forms, Node... nodes) {
    var wire = LayoutProto.Schema.newBuilder().addAllNodes(List.of(nodes));
    for (Form form : forms) {
      wire.addFormsBuilder()
          .setDtype(form.dtype())
          .setElementBytes(form.elementBytes())
          .addAllShape(form.shape());
    }
    return new Schema(BlobId.of(wire.build().toByteString()), wire.build());
  }

  /** A value that is not a state dict. */
  static Schema plain(Form form) {
    return schema(List.of(form), entry(0, "", 0));
  }

  static Schema stateDict(String key, Form form) {
    return schema(List.of(form), ROOT, entry(0, key, 0));
  }

  static Box range(long offset, long size) {
    return new Box(List.of(offset), List.of(size));
  }

  static Box block(long row, long column, long rows, long columns) {
    return new Box(List.of(row, column), List.of(rows, columns));
  }

  static Box scalar() {
    return new Box(List.of(), List.of());
  }

  /** For a schema with one form. */
  static Layout layout(Schema schema, Box... boxes) {
    return layout(schema, List.of(List.of(boxes)));
  }

  static Layout layout(Schema schema, List<List<Box>> boxesByForm) {
    var wire = LayoutProto.Layout.newBuilder().setSchema(schema.id().hash());
    for (List<Box> boxes : boxesByForm) {
      var form = wire.addFormsBuilder();
      for (Box box : boxes) {
        form.addBoxesBuilder().addAllOffsets(box.offsets()).addAllSizes(box.sizes());
      }
    }
    return new Layout(BlobId.of(wire.build().toByteString()), schema, wire.build());
  }

  static void assertRefused(ThrowingCallable call, String... words) {
    assertThatThrownBy(call).isInstanceOf(StoreException.class).hasMessageContainingAll(words);
  }
}
