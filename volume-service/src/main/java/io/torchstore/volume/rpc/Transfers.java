package io.torchstore.volume.rpc;

import static io.torchstore.volume.rpc.Wire.id;
import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Role;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.copy.Deltas;
import io.torchstore.transport.grpc.GrpcExporter;
import io.torchstore.transport.grpc.GrpcTransport;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.wire.AttachRequest;
import io.torchstore.wire.Chunk;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Handle;
import io.torchstore.wire.KeepBaseRequest;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.Regions;
import io.torchstore.wire.TransferRequest;
import io.torchstore.wire.WholeCause;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;

/** Answers the calls by which transports reach leased pieces, and counts what they move. */
record Transfers(Ledger ledger, Arenas arenas, Map<String, Exporter> exporters, Traffic traffic) {
  private static final int SERIES_BYTES = 64;

  Handle attach(AttachRequest request) {
    Exporter exporter = exporter(request.getTransport());
    return Handle.newBuilder()
        .setTransport(request.getTransport())
        .setData(
            exporter
                .exportAll()
                .orElseGet(
                    () -> export(exporter, arenas.arena(request.getArena()), request.getPort())))
        .build();
  }

  private static ByteString export(Exporter exporter, Memory arena, String port) {
    if (!exporter.reaches(arena)) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE, "that transport does not reach this arena");
    }
    return Bearer.CURRENT.get().trusted()
        ? exporter.export(arena, port)
        : exporter.exportToRead(arena);
  }

  private Exporter exporter(String transport) {
    Exporter exporter = exporters.get(transport);
    if (exporter == null) {
      throw new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, "the volume has no such transport");
    }
    return exporter;
  }

  void confirm(ConfirmRequest request) {
    Limits.check("the size of what was copied", request.getSizeBytes(), Limits.REPORT_BYTES);
    boolean wrote = ledger.confirm(id(request.getLease()));
    traffic.count(request.getTransport(), wrote, request.getSizeBytes());
  }

  void transfer(TransferRequest request) {
    Bearer.CURRENT.get().require(request.getWrite() ? Role.WRITE : Role.READ);
    Exporter exporter = exporter(request.getRemote().getTransport());
    copy(
        request.getRemote().getTransport(),
        request.getChunk(),
        request.getWrite(),
        (spans, runs) ->
            exporter.transfer(spans, runs, request.getWrite(), request.getRemote().getData()));
  }

  void copy(String transport, ChunkRequest chunk, boolean write, BiConsumer<Spans, Runs> copy) {
    int bytes =
        ledger.copying(
            id(chunk.getLease()),
            chunk.getPiece(),
            write,
            piece -> {
              Spans spans = piece.bytesIn(arenas);
              var runs = new Runs(chunk.getRegionsList(), spans.sizeBytes(), Limits.TRANSFER_BYTES);
              copy.accept(spans, runs);
              return runs.sizeBytes();
            });
    traffic.count(transport, write, bytes);
  }

  Delta delta(String transport, DeltaRequest request) {
    ChunkRequest chunk = request.getChunk();
    Delta delta =
        ledger.copying(
            id(chunk.getLease()),
            chunk.getPiece(),
            false,
            piece -> {
              Spans spans = piece.bytesIn(arenas);
              var runs = new Runs(chunk.getRegionsList(), spans.sizeBytes(), Limits.DELTA_BYTES);
              return ledger
                  .base(request.getBase(), piece.sizeBytes())
                  .map(base -> Deltas.between(base.bytesIn(arenas), spans, runs))
                  .orElseGet(() -> Deltas.refusal(WholeCause.WHOLE_CAUSE_NO_BASE));
            });
    traffic.count(transport, false, delta.getData().size());
    return delta;
  }

  void keepBase(KeepBaseRequest request) {
    Limits.check("the size of a series' name", request.getSeries().size(), SERIES_BYTES);
    long piece = ledger.copying(id(request.getLease()), request.getPiece(), false, Piece::id);
    ledger.keepBase(request.getSeries().toString(ISO_8859_1), piece);
  }

  Chunk read(ChunkRequest request) {
    return Chunk.newBuilder()
        .setData(read(request.getLease(), request.getPiece(), request.getRegionsList()))
        .build();
  }

  ByteString read(LeaseRef lease, long pieceId, List<Regions> regions) {
    ByteString data =
        ledger.copying(
            id(lease),
            pieceId,
            false,
            piece -> GrpcExporter.gather(piece.bytesIn(arenas), regions));
    traffic.count(GrpcTransport.NAME, false, data.size());
    return data;
  }

  void write(ChunkRequest request) {
    write(request.getLease(), request.getPiece(), request.getRegionsList(), request.getData());
  }

  void write(LeaseRef lease, long pieceId, List<Regions> regions, ByteString data) {
    ledger.copying(
        id(lease),
        pieceId,
        true,
        piece -> {
          GrpcExporter.scatter(arenas.spans(piece.extents()), regions, data);
          return piece;
        });
    traffic.count(GrpcTransport.NAME, true, data.size());
  }
}
