package io.torchstore.controller.simulation;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.LayoutProto;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The blobs of what a rank puts: its shard of one entry, and perhaps all of a second. */
record StateDict(ByteString schema, ByteString layout, ByteString layoutHash) {
  private static final long BOX_BYTES = 256;
  private static final Map<List<Object>, StateDict> MADE = new ConcurrentHashMap<>();

  static StateDict of(Write write) {
    int size = write.job().run.size();
    boolean hasReplica = write.replica() != 0;
    return MADE.computeIfAbsent(
        List.of(size, write.rank(), hasReplica), _ -> make(size, write.rank(), hasReplica));
  }

  private static StateDict make(int size, int rank, boolean hasReplica) {
    var schema = LayoutProto.Schema.newBuilder();
    var layout = LayoutProto.Layout.newBuilder();
    schema.addNodesBuilder().setContainer(LayoutProto.Node.Container.DICT);
    schema.addFormsBuilder().setDtype("uint8").setElementBytes(1).addShape(size * BOX_BYTES);
    schema.addNodesBuilder().setText("sharded").setForm(0);
    layout.addFormsBuilder().addBoxesBuilder().addOffsets(rank * BOX_BYTES).addSizes(BOX_BYTES);
    if (hasReplica) {
      schema.addFormsBuilder().setDtype("int8").setElementBytes(1).addShape(BOX_BYTES);
      schema.addNodesBuilder().setText("replicated").setForm(1);
      layout.addFormsBuilder().addBoxesBuilder().addOffsets(0).addSizes(BOX_BYTES);
    }
    ByteString names = schema.build().toByteString();
    ByteString boxes = layout.setSchema(BlobId.of(names).hash()).build().toByteString();
    return new StateDict(names, boxes, BlobId.of(boxes).hash());
  }
}
