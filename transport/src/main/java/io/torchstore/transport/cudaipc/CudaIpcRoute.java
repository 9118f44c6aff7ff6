package io.torchstore.transport.cudaipc;

import static java.util.Comparator.comparing;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.protocol.plan.StridedCopies.Span;
import io.torchstore.transport.Route;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.copy.Pinnable;
import io.torchstore.transport.cuda.Device;
import io.torchstore.transport.cuda.VirtualMemory;
import io.torchstore.transport.linux.Native;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.transport.remote.Setbacks;
import io.torchstore.wire.CudaIpcHandle;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Extent;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The client's end of cuda-ipc: maps each GPU arena once, and copies with one kernel launch. */
record CudaIpcRoute(VolumeSocket socket, Copier copier) implements Route {
  /** An arena as one device sees it. */
  private record Mapped(VirtualMemory memory) implements HolderSession.Detachable {
    @Override
    public void detach() {
      memory.close();
    }
  }

  @Override
  public String name() {
    return CudaIpcTransport.NAME;
  }

  @Override
  public String sideEffect() {
    return Device.isAnyInUse() ? "" : "the piece is on a GPU, and this process has none in use";
  }

  @Override
  public List<Step> prepare(Leased piece, List<Copy> copies, boolean reading) {
    if (piece.grant().getGpu().isEmpty()) {
      throw unavailable("the piece is in host memory");
    }
    String obstacle = socket.whyNotLocal(piece.patience());
    if (!obstacle.isEmpty()) {
      throw unavailable(obstacle);
    }
    var steps = new ArrayList<Step>();
    Copier.byDevice(copies)
        .forEach((ordinal, there) -> {
          Device device = ordinal == Block.HOST ? opener(piece) : Device.at(ordinal);
          List<Span> spans = spans(piece, device);
          if (ordinal != Block.HOST) {
            steps.add(
                new Step(
                    there,
                    _ -> Copier.runWithGpu(device, StridedCopies.placed(there, spans), reading)));
            return;
          }
          for (List<Copy> batch : StridedCopies.batches(there, Copier.BUFFER_BYTES)) {
            steps.add(
                new Step(
                    batch,
                    _ ->
                        copier.through(
                            batch,
                            reading,
                            buffer -> cross(batch, spans, device, buffer, reading))));
          }
        });
    return steps;
  }

  /** Moves a batch between a GPU arena and a buffer. */
  private static void cross(
      List<Copy> batch, List<Span> spans, Device device, Pinnable buffer, boolean reading) {
    buffer.pin(device);
    var block = new Block(buffer.bytes(), Block.HOST);
    var across = new ArrayList<Copy>(batch.size());
    long offset = 0;
    for (Copy copy : batch) {
      across.add(copy.packedIn(block, offset));
      offset += copy.sizeBytes();
    }
    Copier.runWithGpu(device, StridedCopies.placed(across, spans), reading);
  }

  /** The GPU that copies for host tensors: one in use, and of those the piece's own. */
  private static Device opener(Leased piece) {
    return Device.visible().stream()
        .min(
            comparing((Device each) -> !each.isInUse())
                .thenComparing(
                    each -> !piece.session().setbacks().cause(mapping(piece, each)).isEmpty())
                .thenComparing(each -> !each.uuid().equals(piece.grant().getGpu())))
        .orElseThrow(() -> unavailable("this process can use no GPU"));
  }

  private List<Span> spans(Leased piece, Device device) {
    HolderSession session = piece.session();
    String before = session.setbacks().cause(mapping(piece, device));
    if (!before.isEmpty()) {
      throw unavailable(before);
    }
    var spans = new ArrayList<Span>();
    for (Extent extent : piece.grant().getExtentsList()) {
      Mapped arena =
          session.attached(
              name(),
              extent.getArena(),
              device,
              Mapped.class,
              handle -> map(handle, piece, device),
              piece.patience());
      spans.add(new Span(arena.memory.address() + extent.getOffset(), extent.getSizeBytes()));
    }
    return spans;
  }

  private static Setbacks.Mapping mapping(Leased piece, Device device) {
    return new Setbacks.Mapping(piece.grant().getGpu(), device.uuid());
  }

  private Mapped map(ByteString handle, Leased piece, Device device) {
    CudaIpcHandle arena = parsed(handle);
    if (arena.getId() == 0) {
      throw setback(piece, device, "the volume is of an earlier release");
    }
    int descriptor = socket.descriptorFor(handle, piece.patience());
    try {
      return new Mapped(VirtualMemory.map(device, descriptor, arena.getSizeBytes()));
    } catch (StoreException refused) {
      throw setback(piece, device, refused.getMessage());
    } finally {
      Native.CLOSE.call(descriptor);
    }
  }

  private static CudaIpcHandle parsed(ByteString handle) {
    try {
      return CudaIpcHandle.parseFrom(handle);
    } catch (InvalidProtocolBufferException _) {
      return CudaIpcHandle.getDefaultInstance();
    }
  }

  private static StoreException setback(Leased piece, Device device, @Nullable String detail) {
    Setbacks.Mapping mapping = mapping(piece, device);
    String cause =
        "GPU %.8s cannot map the volume's memory on GPU %.8s (%s)"
            .formatted(mapping.by(), mapping.of(), detail);
    if (!mapping.by().equals(mapping.of())) {
      cause += ". Between two GPUs that needs peer access, and in a container both devices";
    }
    piece.session().setbacks().note(mapping, cause);
    piece.session().setbacks().note(new Setbacks.Mapping(mapping.of()), cause);
    return unavailable(cause);
  }

  private static StoreException unavailable(String cause) {
    return new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, cause);
  }
}
