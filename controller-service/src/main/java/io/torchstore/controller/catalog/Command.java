package io.torchstore.controller.catalog;

import com.google.protobuf.ByteString;
import io.torchstore.controller.placement.Hints;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.UpdateTakeRequest;
import java.util.List;
import java.util.Optional;

/** Everything that can change the catalog. The .proto files say what each field means. */
public sealed interface Command {
  record Start(String storeId, Settings settings, int format) implements Command {}

  record Tick() implements Command {}

  record Register(VolumeSpec volume, List<Long> holding, List<Long> written) implements Command {}

  record Written(String volume, long incarnation, List<Long> pieces) implements Command {}

  record Lose(String volume, long incarnation, List<Long> pieces) implements Command {}

  record Away(String volume, long incarnation) implements Command {}

  record Drain(String requestId, String volume, boolean draining) implements Command {}

  record Adopted(long move, long piece, String failure) implements Command {}

  record AddChunk(BlobId id, long sizeBytes, long offset, ByteString data) implements Command {}

  record Open(
      Put put,
      Instance instance,
      boolean rollback,
      String clientId,
      BlobId layout,
      List<ByteString> blobs,
      long objectBytes,
      String metadata,
      long ttlMillis,
      boolean durable,
      Hints hints,
      Optional<Offer> offer,
      Checksums checksums,
      Optional<Items> items)
      implements Command {}

  /** Puts whose pieces are on the volume already. They have no ids, and the sequence names all. */
  record Store(String session, long number, String volume, long incarnation, List<Held> values)
      implements Command {
    record Held(Open open, long sizeBytes) {}
  }

  record Take(String id, KeyName key, String clientId, int maxItems) implements Command {}

  record UpdateTake(String id, UpdateTakeRequest.Action action) implements Command {}

  record Seal(String putId, long piece, boolean held, Checksums checksums) implements Command {}

  record Abandon(Put put, Instance instance) implements Command {}

  record Retract(String requestId, KeyName key, String writer, long incarnation)
      implements Command {}

  record ClientGone(String clientId) implements Command {}

  record MakeRoom(Pool pool, long sizeBytes) implements Command {}

  record Delete(String requestId, List<KeyName> keys, boolean missingOk) implements Command {}

  record Pin(String requestId, KeyName key, long version, boolean pinned) implements Command {}
}
