package io.torchstore.transport;

import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Leased;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/**
 * Has a transport move packed bytes: in place where a tensor is dense, and else through a buffer.
 */
record RemoteRoute(RemoteTransport transport, Copier copier) implements Route {
  private static final long LEAST_IN_PLACE_BYTES = 512 << 10;
  private static final long MOST_IN_PLACE_BYTES = 16 << 20;

  @Override
  public String name() {
    return transport.name();
  }

  @Override
  public List<Step> prepare(Leased piece, List<Copy> copies, boolean reading) {
    var steps = new ArrayList<Step>();
    var staged = new ArrayList<Copy>();
    for (Copy copy : copies) {
      if (copy.block().onHost()
          && copy.sizeBytes() >= LEAST_IN_PLACE_BYTES
          && copy.packedAt(0).isFlat()) {
        copy.cut(
            Math.min(transport.limitBytes(), MOST_IN_PLACE_BYTES),
            cut -> steps.add(inPlace(piece, cut, reading)));
      } else {
        staged.add(copy);
      }
    }
    StridedCopies.batches(staged, Math.min(transport.limitBytes(), Copier.BUFFER_BYTES))
        .forEach(batch -> steps.add(staged(piece, batch, reading)));
    return steps;
  }

  private Step inPlace(Leased piece, Copy copy, boolean reading) {
    List<Copy> batch = List.of(copy);
    MemorySegment bytes = copy.block().bytes().asSlice(copy.local().start());
    return new Step(batch, patience -> carry(piece, patience, batch, bytes, reading));
  }

  private Step staged(Leased piece, List<Copy> batch, boolean reading) {
    return new Step(
        batch,
        patience ->
            copier.through(
                batch, reading, buffer -> carry(piece, patience, batch, buffer.bytes(), reading)));
  }

  private void carry(
      Leased piece, Duration patience, List<Copy> batch, MemorySegment bytes, boolean reading) {
    var runs = new Runs(StridedCopies.regions(batch), Long.MAX_VALUE, transport.limitBytes());
    var now = new Leased(piece.session(), piece.lease(), piece.grant(), patience);
    if (reading) {
      transport.read(now, runs, bytes.asSlice(0, runs.sizeBytes()));
    } else {
      transport.write(now, runs, bytes.asSlice(0, runs.sizeBytes()));
    }
  }
}
