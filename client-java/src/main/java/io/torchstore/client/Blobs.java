package io.torchstore.client;

import static io.torchstore.wire.ControllerGrpc.getPutBlobMethod;
import static java.util.Objects.requireNonNull;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Parser;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import io.torchstore.protocol.plan.Contents;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.GetBlobsRequest;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.Located;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PieceInfo;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Sends and fetches schemas and layouts, so that each travels once. */
final class Blobs {
  private static final int INLINE_BYTES = 64 << 10;
  private static final int UPLOADS = 3;
  private static final int CACHED_BYTES = 32 << 20;
  private static final int PARSED_BYTES = 500;

  private final Controller controller;
  private final Cache<ByteString, Boolean> sent =
      CacheBuilder.newBuilder().maximumSize(1024).build();
  private final Cache<ByteString, Schema> schemas = CacheBuilder.newBuilder().weakValues().build();
  private final Cache<List<ByteString>, Contents> contents =
      CacheBuilder.newBuilder()
          .concurrencyLevel(1)
          .maximumWeight(CACHED_BYTES)
          .weigher(Blobs::sizeBytes)
          .build();

  Blobs(Controller controller) {
    this.controller = controller;
  }

  /** An estimate. Two keys that are read in turn stay however large they are. */
  private static int sizeBytes(List<ByteString> layouts, Contents contents) {
    long names = contents.forms().keySet().stream().mapToLong(String::length).sum();
    long parsed = PARSED_BYTES * (contents.forms().size() + (long) layouts.size());
    return Math.clamp(3 * names + parsed, CACHED_BYTES / 256, CACHED_BYTES / 2);
  }

  /** Opens a put, and sends what the controller lacks of its schema and layout. */
  OpenReply open(OpenRequest.Builder request, List<ByteString> blobs, Call call) {
    if (sent.getIfPresent(request.getLayout()) == null) {
      blobs.stream().filter(blob -> blob.size() <= INLINE_BYTES).forEach(request::addBlobs);
    }
    for (int uploads = 0; ; uploads++) {
      try {
        OpenReply opened = controller.open(request.build(), call);
        sent.put(request.getLayout(), true);
        return opened;
      } catch (StoreException refusal) {
        if (refusal.code() != ErrorCode.BLOB_MISSING || uploads == UPLOADS) {
          throw refusal;
        }
        blobs.forEach(blob -> upload(blob, call));
      }
    }
  }

  /** Goes on from what the controller holds, which other ranks may have sent. */
  private void upload(ByteString blob, Call call) {
    var chunk = BlobChunk.newBuilder().setHash(BlobId.of(blob).hash()).setSizeBytes(blob.size());
    while (chunk.getOffset() < blob.size()) {
      call.check();
      int held = (int) controller.ask(getPutBlobMethod(), chunk.build(), call).getHeldBytes();
      chunk.setOffset(held);
      chunk.setData(blob.substring(held, Math.min(held + Limits.CHUNK_BYTES, blob.size())));
    }
  }

  /** The same object for versions that have the same layouts, as long as it is cached. */
  Contents contentsOf(Located located, Call call) {
    List<ByteString> hashes = located.getPiecesList().stream().map(PieceInfo::getLayout).toList();
    Contents known = contents.getIfPresent(hashes);
    if (known == null) {
      known = new Contents(layouts(hashes, call));
      contents.put(hashes, known);
    }
    return known;
  }

  private List<Layout> layouts(List<ByteString> hashes, Call call) {
    var wires = fetch(hashes, LayoutProto.Layout.parser(), call);
    List<ByteString> needed = wires.values().stream().map(LayoutProto.Layout::getSchema).toList();
    var found = new HashMap<>(schemas.getAllPresent(needed));
    List<ByteString> missing = needed.stream().filter(hash -> !found.containsKey(hash)).toList();
    fetch(missing, LayoutProto.Schema.parser(), call)
        .forEach((hash, wire) -> found.put(hash, new Schema(new BlobId(hash), wire)));
    schemas.putAll(found);
    return hashes.stream()
        .map(hash -> {
          LayoutProto.Layout wire = requireNonNull(wires.get(hash));
          return new Layout(new BlobId(hash), requireNonNull(found.get(wire.getSchema())), wire);
        })
        .toList();
  }

  private <T> Map<ByteString, T> fetch(List<ByteString> hashes, Parser<T> parser, Call call) {
    if (hashes.isEmpty()) {
      return Map.of();
    }
    var request = GetBlobsRequest.newBuilder().addAllHashes(hashes.stream().distinct().toList());
    var blobs = new HashMap<ByteString, ByteString>();
    var parsed = new HashMap<ByteString, T>();
    try {
      for (BlobChunk chunk : controller.blobs(request.build(), call)) {
        blobs.merge(chunk.getHash(), chunk.getData(), ByteString::concat);
      }
      for (var blob : blobs.entrySet()) {
        parsed.put(blob.getKey(), parser.parseFrom(blob.getValue()));
      }
    } catch (InvalidProtocolBufferException damaged) {
      throw new StoreException(ErrorCode.VERSION_LOST, "the version's layout is damaged");
    } catch (StoreException refusal) {
      throw refusal.code() == ErrorCode.BLOB_MISSING
          ? new StoreException(
              ErrorCode.VERSION_EVICTED, "the version was evicted before it could be read")
          : refusal;
    }
    return Map.copyOf(parsed);
  }
}
