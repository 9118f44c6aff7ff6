package io.torchstore.transport.copy;

import static java.lang.foreign.ValueLayout.JAVA_LONG;

import com.google.protobuf.ByteString;
import io.torchstore.transport.linux.Native;
import io.torchstore.transport.memory.Packing;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.memory.Staging;
import io.torchstore.wire.Delta;
import io.torchstore.wire.WholeCause;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.ArrayList;

/** Makes and applies the deltas that docs/formats.md defines. */
public final class Deltas {
  /** Beyond a quarter, a delta saves too little for its work. */
  private static final int MOST_SHARE = 4;

  private Deltas() {}

  public static Delta refusal(WholeCause cause) {
    return Delta.newBuilder().setRefusal(cause).build();
  }

  /** The base may change meanwhile, which gives a delta that fails its checksum. */
  public static Delta between(Spans base, Spans piece, Runs runs) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment checksum = arena.allocate(JAVA_LONG);
      MemorySegment delta = arena.allocate(runs.sizeBytes() / MOST_SHARE);
      long size =
          Native.DELTA_ENCODE.attempt(
              packed(piece, runs, arena).address(),
              packed(base, runs, arena).address(),
              runs.sizeBytes(),
              delta.address(),
              delta.byteSize(),
              checksum.address());
      return size < 0
          ? refusal(WholeCause.WHOLE_CAUSE_DENSE)
          : Delta.newBuilder()
              .setData(ByteString.copyFrom(delta.asSlice(0, size).asByteBuffer()))
              .setChecksum(checksum.get(JAVA_LONG, 0))
              .build();
    }
  }

  private static MemorySegment packed(Spans piece, Runs runs, Arena arena) {
    var inPlace = new ArrayList<MemorySegment>();
    if (piece.isMapped() && runs.isOne()) {
      runs.visit((offset, _, size) -> piece.inPlace(offset, size, inPlace::add));
    }
    if (inPlace.size() == 1) {
      return inPlace.getFirst();
    }
    MemorySegment packed = arena.allocate(runs.sizeBytes());
    ByteBuffer rest = packed.asByteBuffer();
    try (Staging buffer = Staging.borrowFor(piece)) {
      Packing.read(piece, runs, buffer.bytes(), block -> rest.put(block.asByteBuffer()));
    }
    return packed;
  }

  /** Returns whether the target, which had the base's bytes, now has the piece's. */
  public static boolean apply(Delta delta, MemorySegment target) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment data = arena.allocate(delta.getData().size());
      delta.getData().copyTo(data.asByteBuffer());
      return Native.DELTA_APPLY.attempt(
              target.address(),
              target.byteSize(),
              data.address(),
              data.byteSize(),
              delta.getChecksum())
          == 1;
    }
  }
}
