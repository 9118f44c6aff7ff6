package io.torchstore.client;

import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.Route;
import io.torchstore.transport.remote.Leased;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.List;

/**
 * Chunks of a streamed put that the source has yet to fill. Where the piece is mapped, it fills
 * that instead of their buffer, which spares a copy.
 */
record Unread(Chunks.Batch batch, ChunkHandler source) {
  void fillBuffer() {
    batch.showTo(source);
  }

  /** The same transport, reading the source first. */
  Route before(Route route) {
    return new Route() {
      @Override
      public String name() {
        return route.name();
      }

      @Override
      public List<Step> prepare(Leased piece, List<Copy> copies, boolean reading) {
        List<StridedCopies.Span> spans = route.writableSpans(piece);
        if (spans.isEmpty() || !copies.stream().allMatch(Copy::isFlat)) {
          fillBuffer();
          return route.prepare(piece, copies, reading);
        }
        return List.of(new Step(copies, _ -> fillInPlace(StridedCopies.placed(copies, spans))));
      }
    };
  }

  private void fillInPlace(List<Copy> placed) {
    // A source that keeps a chunk cannot write to the volume with it later.
    try (var scope = Arena.ofConfined()) {
      for (Copy copy : placed) {
        MemorySegment stored =
            MemorySegment.ofAddress(copy.stored().start())
                .reinterpret(copy.sizeBytes(), scope, null);
        batch.chunkIn(copy.block()).show(source, copy.local().start(), stored);
      }
    }
  }
}
