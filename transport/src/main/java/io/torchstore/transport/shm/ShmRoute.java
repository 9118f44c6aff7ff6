package io.torchstore.transport.shm;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.Route;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.copy.Pinnable;
import io.torchstore.transport.linux.MemoryFile;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Extent;
import io.torchstore.wire.ShmHandle;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;

/** The client's end of shm: maps each of a volume's host arenas once, and copies in place. */
record ShmRoute(VolumeSocket socket) implements Route {
  private static final long STEP_BYTES = 4 << 20;

  private record Mapped(MemoryFile file, Pinnable memory, boolean readOnly)
      implements HolderSession.Detachable {
    @Override
    public void detach() {
      memory.unpin();
      file.close();
    }
  }

  @Override
  public String name() {
    return ShmTransport.NAME;
  }

  @Override
  public List<Step> prepare(Leased piece, List<Copy> copies, boolean reading) {
    List<StridedCopies.Span> spans = spans(piece, copies, reading);
    var steps = new ArrayList<Step>();
    Copier.byDevice(copies)
        .forEach((device, there) -> {
          for (List<Copy> batch :
              device == Block.HOST ? StridedCopies.batches(there, STEP_BYTES) : List.of(there)) {
            steps.add(
                new Step(
                    batch, _ -> Copier.runWithHost(StridedCopies.placed(batch, spans), reading)));
          }
        });
    return steps;
  }

  @Override
  public List<StridedCopies.Span> writableSpans(Leased piece) {
    return spans(piece, List.of(), false);
  }

  private List<StridedCopies.Span> spans(Leased piece, List<Copy> copies, boolean reading) {
    if (!piece.grant().getGpu().isEmpty()) {
      throw unavailable("the piece is in GPU memory");
    }
    String obstacle = socket.whyNotLocal(piece.patience());
    if (!obstacle.isEmpty()) {
      throw unavailable(obstacle);
    }
    var spans = new ArrayList<StridedCopies.Span>();
    for (Extent extent : piece.grant().getExtentsList()) {
      Pinnable arena = arena(piece, extent.getArena(), reading);
      try {
        arena.pinFor(copies);
      } catch (StoreException refused) {
        throw unavailable("an arena cannot be pinned for the GPU (" + refused.getMessage() + ")");
      }
      long address = arena.bytes().asSlice(extent.getOffset(), extent.getSizeBytes()).address();
      spans.add(new StridedCopies.Span(address, extent.getSizeBytes()));
    }
    return spans;
  }

  private Pinnable arena(Leased piece, int arena, boolean reading) {
    Mapped mapped =
        piece
            .session()
            .attached(
                name(), arena, "", Mapped.class, handle -> map(handle, piece), piece.patience());
    if (mapped.readOnly && !reading) {
      throw unavailable("the arena was mapped while this client had a read token");
    }
    return mapped.memory;
  }

  private Mapped map(ByteString handle, Leased piece) {
    try {
      ShmHandle arena = ShmHandle.parseFrom(handle);
      var file =
          new MemoryFile(
              socket.descriptorFor(handle, piece.patience()),
              arena.getSizeBytes(),
              arena.getReadOnly());
      var memory = new Pinnable(arena.getReadOnly() ? file.bytes().asReadOnly() : file.bytes());
      return new Mapped(file, memory, arena.getReadOnly());
    } catch (InvalidProtocolBufferException | UncheckedIOException failure) {
      throw unavailable("an arena cannot be mapped (" + failure.getMessage() + ")");
    }
  }

  private static StoreException unavailable(String cause) {
    return new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, cause);
  }
}
