package io.torchstore.controller.catalog;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.Key;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.UpdateTakeRequest;
import io.torchstore.wire.log.LogRecord;
import java.util.Collections;
import java.util.List;

/** Makes the records of small puts and of queues, as a client and its volume would. */
final class Client {
  private static final int ITEM_BYTES = 10;
  private static final ByteString SCHEMA = schema();
  private static final ByteString LAYOUT = layout();

  private final Store store;
  private final String id;
  private long number;

  Client(Store store) {
    this.store = store;
    id = store.newId();
  }

  private static ByteString schema() {
    var schema = LayoutProto.Schema.newBuilder();
    schema.addFormsBuilder().setDtype("object");
    schema.addNodesBuilder().setForm(0);
    return schema.build().toByteString();
  }

  private static ByteString layout() {
    var layout = LayoutProto.Layout.newBuilder().setSchema(BlobId.of(SCHEMA).hash());
    layout.addFormsBuilder().addBoxesBuilder();
    return layout.build().toByteString();
  }

  Outcome apply(LogRecord.Builder record) {
    Records.check(record.build(), store.catalog.format());
    return store.apply(Records.command(record.build(), store.catalog.format())).orThrow();
  }

  /** The next put, of objects of that size. */
  LogRecord.Builder putOf(long sizeBytes, String... names) {
    var record = LogRecord.newBuilder();
    PutRequest.Builder put = record.getStoreBuilder();
    put.getVolumeBuilder().setId("v0").setIncarnation(1);
    put.getSequenceBuilder().setSession(id).setNumber(++number);
    put.getSharedBuilder()
        .addBlobs(SCHEMA)
        .addBlobs(LAYOUT)
        .getPutBuilder()
        .getKeyBuilder()
        .setSpace("default");
    for (String name : names) {
      put.addValuesBuilder()
          .setName(name)
          .setLayout(BlobId.of(LAYOUT).hash())
          .setObjectBytes(sizeBytes)
          .setSizeBytes(sizeBytes);
    }
    return record;
  }

  int stored(LogRecord.Builder put) {
    return ((Outcome.Stored) apply(put)).count();
  }

  boolean enqueue(String queue, int items, int maxItems) {
    LogRecord.Builder put = putOf(Items.FIRST_OFFSET + (long) items * ITEM_BYTES, queue);
    put.getStoreBuilder()
        .getSharedBuilder()
        .getItemsBuilder()
        .setMaxItems(maxItems)
        .addAllSizes(Collections.nCopies(items, (long) ITEM_BYTES));
    return stored(put) == 1;
  }

  /** Each item as its piece and its place in that. */
  List<String> take(String take, String queue, int most) {
    var record = LogRecord.newBuilder();
    record
        .getTakeBuilder()
        .setId(take)
        .setClientId(id)
        .setMaxItems(most)
        .setKey(Key.newBuilder().setSpace("default").setName(queue));
    return ((Outcome.Taken) apply(record))
        .items().stream().map(it -> it.piece().id() + ":" + it.offset() / ITEM_BYTES).toList();
  }

  void update(String take, UpdateTakeRequest.Action action) {
    store.apply(new Command.UpdateTake(take, action)).orThrow();
  }

  void die() {
    store.apply(new Command.ClientGone(id)).orThrow();
  }
}
