package io.torchstore.transport.cudaipc;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.protocol.plan.StridedCopies.Span;
import io.torchstore.transport.Route;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.copy.Device;
import io.torchstore.transport.copy.Pinnable;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.CudaIpcHandle;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Extent;
import java.util.ArrayList;
import java.util.List;

/** The client's end of cuda-ipc: opens each GPU arena once, and copies with one kernel launch. */
record CudaIpcRoute(VolumeSocket socket, Copier copier) implements Route {
  /** An arena as one device sees it. */
  private record Opened(Device device, long address) implements HolderSession.Detachable {
    @Override
    public void detach() {
      device.closeHandle(address);
    }
  }

  @Override
  public String name() {
    return CudaIpcTransport.NAME;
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
    Device home =
        Device.withUuid(piece.grant().getGpu())
            .orElseThrow(() -> unavailable("this process cannot use the piece's GPU"));
    var steps = new ArrayList<Step>();
    Copier.byDevice(copies)
        .forEach((ordinal, there) -> {
          Device device = ordinal == Block.HOST ? home : Device.at(ordinal);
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

  private List<Span> spans(Leased piece, Device device) {
    var spans = new ArrayList<Span>();
    for (Extent extent : piece.grant().getExtentsList()) {
      Opened arena =
          piece
              .session()
              .attached(
                  name(),
                  extent.getArena(),
                  device,
                  Opened.class,
                  handle -> open(handle, device),
                  piece.patience());
      spans.add(new Span(arena.address + extent.getOffset(), extent.getSizeBytes()));
    }
    return spans;
  }

  private static Opened open(ByteString handle, Device device) {
    try {
      byte[] memory = CudaIpcHandle.parseFrom(handle).getMemory().toByteArray();
      return new Opened(device, device.openHandle(memory));
    } catch (InvalidProtocolBufferException | StoreException refused) {
      throw unavailable(
          "GPU %d cannot open the volume's memory (%s)"
              .formatted(device.ordinal(), refused.getMessage()));
    }
  }

  private static StoreException unavailable(String cause) {
    return new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, cause);
  }
}
