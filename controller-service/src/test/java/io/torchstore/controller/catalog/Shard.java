package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.PAGE;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.LayoutProto;

/** The blobs that describe one writer's part of a state dict with one vector of bytes. */
final class Shard {
  final ByteString schema;
  final ByteString layout;

  /** Holds {@code pages} pages from {@code firstPage} on, of the entry's {@code totalPages}. */
  Shard(String entry, long totalPages, long firstPage, long pages) {
    var names = LayoutProto.Schema.newBuilder();
    names.addFormsBuilder().setDtype("uint8").setElementBytes(1).addShape(totalPages * PAGE);
    names.addNodesBuilder().setContainer(LayoutProto.Node.Container.DICT);
    names.addNodesBuilder().setText(entry).setForm(0);
    schema = names.build().toByteString();
    var boxes = LayoutProto.Layout.newBuilder().setSchema(BlobId.of(schema).hash());
    var form = boxes.addFormsBuilder();
    if (pages > 0) {
      form.addBoxesBuilder().addOffsets(firstPage * PAGE).addSizes(pages * PAGE);
    }
    layout = boxes.build().toByteString();
  }

  static Shard whole(long pages) {
    return new Shard("w", pages, 0, pages);
  }
}
