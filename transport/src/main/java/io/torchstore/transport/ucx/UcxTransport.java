package io.torchstore.transport.ucx;

import static io.torchstore.wire.VolumeGrpc.getConfirmMethod;
import static io.torchstore.wire.VolumeGrpc.getTransferMethod;

import com.google.common.net.HostAndPort;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.RemoteTransport;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.Extent;
import io.torchstore.wire.Handle;
import io.torchstore.wire.Regions;
import io.torchstore.wire.TransferRequest;
import io.torchstore.wire.VolumeInfo;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One-sided reads, by RDMA where there is a device. It gets long runs from the holder's arenas. For
 * short ones, and for writes, it registers the caller's segment for the call and has the holder do
 * the moving.
 */
public final class UcxTransport implements RemoteTransport {
  public static final String NAME = "ucx";

  private static final int SHORTEST_RUN_BYTES = 32 << 10;

  /** So many gets cost less than a call, however short they are. */
  private static final int FEW_RUNS = 16;

  /** An arena of the holder. It has no remote if only the holder reaches it. */
  private static final class Attached implements HolderSession.Detachable {
    final Worker worker;
    final @Nullable Remote remote;
    final Contact outward = new Contact();
    final Contact inward = new Contact();

    Attached(Worker worker, ByteString handle) {
      this.worker = worker;
      remote = handle.isEmpty() ? null : worker.reach(handle);
    }

    @Override
    public void detach() {
      if (remote != null) {
        worker.forget(remote);
      }
    }
  }

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public boolean suits(boolean onGpu, boolean isNear, boolean bothHaveRdma) {
    return bothHaveRdma;
  }

  @Override
  public Exporter serve(VolumeContext volumes) {
    return new UcxExporter(volumes.realHost(), volumes.guard().tls().isEmpty());
  }

  /** Whether UCX has started on an RDMA device, and that has registered memory. */
  public static boolean hasRdma() {
    return Workers.hasRdma();
  }

  /** Empty if it has. */
  public static String whyNoRdma() {
    return Workers.whyNoRdma();
  }

  @Override
  public String handicap(Leased piece) {
    return attach(piece).stream().allMatch(arena -> arena.remote != null)
        ? ""
        : "The holder's NIC could not register its GPU's memory, so the bytes pass through the host's. Load nvidia_peermem, or use the open kernel driver.";
  }

  @Override
  public void read(Leased piece, Runs runs, MemorySegment target) {
    if (runs.sizeBytes() == 0) {
      return;
    }
    List<Attached> arenas = attach(piece);
    Local whole = Local.of(target.asSlice(0, runs.sizeBytes()));
    if (!suitsGets(runs) || arenas.stream().anyMatch(arena -> arena.remote == null)) {
      transfer(piece, runs, false, arenas.getFirst(), whole);
      return;
    }
    Worker worker = arenas.getFirst().worker;
    worker.withRegistered(
        whole,
        registered -> {
          var moves = new ArrayList<Worker.Move>();
          runs.visit((offset, packed, size) ->
              locate(piece, arenas, offset, registered.slice(packed, size), moves));
          worker.move(false, moves, piece.patience(), () -> false);
        });
    if (piece.lease().getCaller().getLocal()) {
      piece.session().tally().readUnseen(name(), runs.sizeBytes());
    } else {
      var confirm = ConfirmRequest.newBuilder().setLease(piece.lease()).setTransport(name());
      piece.ask(getConfirmMethod(), confirm.setSizeBytes(runs.sizeBytes()).build());
    }
  }

  @Override
  public void write(Leased piece, Runs runs, MemorySegment source) {
    if (runs.sizeBytes() > 0) {
      Local whole = Local.of(source.asSlice(0, runs.sizeBytes()));
      transfer(piece, runs, true, attach(piece).getFirst(), whole);
    }
  }

  private static boolean suitsGets(Runs runs) {
    long count = 0;
    for (Regions each : runs.regions()) {
      count += each.getCountsList().stream().reduce((long) each.getOffsetsCount(), (a, b) -> a * b);
    }
    return count <= FEW_RUNS + runs.sizeBytes() / SHORTEST_RUN_BYTES;
  }

  /** Adds the gets that fill a target from an offset of the piece. */
  private static void locate(
      Leased piece, List<Attached> arenas, long offset, Local target, List<Worker.Move> moves) {
    long start = 0;
    for (int i = 0; i < arenas.size(); i++) {
      Extent extent = piece.grant().getExtents(i);
      Remote remote = arenas.get(i).remote;
      long from = Math.max(offset, start);
      long to = Math.min(offset + target.sizeBytes(), start + extent.getSizeBytes());
      if (from < to && remote != null) {
        Local part = target.slice(from - offset, to - from);
        moves.add(new Worker.Move(remote, extent.getOffset() + from - start, part));
      }
      start += extent.getSizeBytes();
    }
    if (offset + target.sizeBytes() > start) {
      throw StoreException.invalid("a region reaches outside its piece");
    }
  }

  private void transfer(Leased piece, Runs runs, boolean write, Attached arena, Local packed) {
    try (Registration memory = arena.worker.register(packed, false)) {
      var remote = Handle.newBuilder().setTransport(name()).setData(memory.handle().toByteString());
      var request = TransferRequest.newBuilder().setChunk(piece.chunk(runs)).setWrite(write);
      arena.inward.run(
          piece, () -> piece.ask(getTransferMethod(), request.setRemote(remote).build()));
    }
  }

  /** One for each extent, and connected: after this a get by RDMA needs only the holder's NIC. */
  private List<Attached> attach(Leased piece) {
    VolumeInfo holder = piece.session().info();
    String host = HostAndPort.fromString(holder.getAddress()).getHost();
    var arenas = new ArrayList<Attached>();
    for (Extent extent : piece.grant().getExtentsList()) {
      Attached arena =
          piece
              .session()
              .attached(
                  name(),
                  extent.getArena(),
                  Attached.class,
                  Attached.class,
                  handle ->
                      new Attached(Workers.choose(host, holder.getHasRdma(), null, ""), handle),
                  piece.patience());
      connect(piece, arena);
      arenas.add(arena);
    }
    return arenas;
  }

  private static void connect(Leased piece, Attached arena) {
    Remote remote = arena.remote;
    if (remote != null && !arena.outward.isMade()) {
      try (var scratch = Arena.ofConfined()) {
        var firstByte = List.of(new Worker.Move(remote, 0, Local.of(scratch.allocate(1))));
        arena.outward.run(
            piece, () -> arena.worker.move(false, firstByte, piece.patience(), () -> false));
      }
    }
  }
}
