package io.torchstore.controller.catalog;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LayoutProto;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Owns the schemas and layouts. One that no piece uses is kept for a while, within a budget. */
final class Blobs {
  private static final long IDLE_BUDGET_BYTES = 8 << 20;
  private static final long BURST_BUDGET_BYTES = 2L * Limits.BLOB_BYTES;
  private static final long BURST_MILLIS = 60_000;
  private static final long OVERHEAD_BYTES = 1024;

  static final class Blob {
    ByteString bytes = ByteString.EMPTY;
    boolean whole;
    int users;
    long idleSinceMillis;
    @Nullable Schema schema;
    @Nullable Layout layout;
  }

  final Map<BlobId, Blob> blobs = new HashMap<>();
  final LinkedHashMap<BlobId, Blob> idle = new LinkedHashMap<>();
  private long idleBytes;
  private long nowMillis;

  /** A chunk that does not continue what is held is ignored: the sender asks where to go on. */
  void add(Command.AddChunk chunk) {
    Limits.check("the size of a schema or layout", chunk.sizeBytes(), Limits.BLOB_BYTES);
    Blob blob = blobs.getOrDefault(chunk.id(), new Blob());
    if (blob.whole || chunk.offset() != blob.bytes.size()) {
      return;
    }
    ByteString bytes = blob.bytes.concat(chunk.data());
    boolean whole = bytes.size() >= chunk.sizeBytes();
    wake(chunk.id());
    if (whole && !BlobId.of(bytes).equals(chunk.id())) {
      blobs.remove(chunk.id());
      throw StoreException.invalid("a schema or layout does not match its hash");
    }
    blob.bytes = bytes;
    blob.whole = whole;
    blobs.put(chunk.id(), blob);
    rest(chunk.id(), blob, nowMillis);
  }

  void addWhole(ByteString bytes) {
    add(new Command.AddChunk(BlobId.of(bytes), bytes.size(), 0, bytes));
  }

  long heldBytes(BlobId id) {
    Blob blob = blobs.get(id);
    return blob == null ? 0 : blob.bytes.size();
  }

  ByteString bytes(BlobId id) {
    return whole(id).bytes;
  }

  Layout layout(BlobId id) {
    Blob blob = whole(id);
    try {
      if (blob.layout == null) {
        var wire = LayoutProto.Layout.parseFrom(blob.bytes);
        blob.layout = new Layout(id, schema(new BlobId(wire.getSchema())), wire);
      }
    } catch (InvalidProtocolBufferException malformed) {
      throw StoreException.invalid("a schema or layout is malformed: " + malformed.getMessage());
    }
    // Readers will ask for the schema, which may have been dropped since the layout was parsed.
    whole(blob.layout.schema().id());
    return blob.layout;
  }

  private Schema schema(BlobId id) throws InvalidProtocolBufferException {
    Blob blob = whole(id);
    if (blob.schema == null) {
      blob.schema = new Schema(id, LayoutProto.Schema.parseFrom(blob.bytes));
    }
    return blob.schema;
  }

  private Blob whole(BlobId id) {
    Blob blob = blobs.get(id);
    if (blob == null || !blob.whole) {
      throw new StoreException(ErrorCode.BLOB_MISSING, "the controller lacks a schema or layout");
    }
    return blob;
  }

  void retain(Layout layout) {
    for (BlobId id : List.of(layout.id(), layout.schema().id())) {
      whole(id).users++;
      wake(id);
    }
  }

  void release(Layout layout) {
    for (BlobId id : List.of(layout.id(), layout.schema().id())) {
      Blob blob = whole(id);
      if (--blob.users == 0) {
        rest(id, blob, nowMillis);
      }
    }
  }

  /** Moves the clock on, and drops the blobs that have been idle longest while over budget. */
  void trim(long timeMillis) {
    nowMillis = timeMillis;
    while (idleBytes > IDLE_BUDGET_BYTES) {
      var oldest = idle.firstEntry();
      if (idleBytes <= BURST_BUDGET_BYTES
          && nowMillis - oldest.getValue().idleSinceMillis < BURST_MILLIS) {
        return;
      }
      wake(oldest.getKey());
      blobs.remove(oldest.getKey());
    }
  }

  /** For a catalog that is being restored. Idle blobs come in their order. */
  void restore(BlobId id, Blob blob) {
    blobs.put(id, blob);
    if (blob.users == 0) {
      rest(id, blob, blob.idleSinceMillis);
    }
  }

  private void rest(BlobId id, Blob blob, long sinceMillis) {
    blob.idleSinceMillis = sinceMillis;
    idle.put(id, blob);
    idleBytes += blob.bytes.size() + OVERHEAD_BYTES;
  }

  private void wake(BlobId id) {
    Blob blob = idle.remove(id);
    if (blob != null) {
      idleBytes -= blob.bytes.size() + OVERHEAD_BYTES;
    }
  }
}
