package io.torchstore.transport.copy;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_SHORT_UNALIGNED;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Element;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;

/** Does on the host what copy_table.cu does, so that tables are checked without a GPU. */
class CopyTableTest {
  private static final MemorySegment ALL = MemorySegment.NULL.reinterpret(Long.MAX_VALUE);
  private static final int[] KIND_BYTES = {1, 2, 2, 4, 8};
  private static final int MEMBER_BYTES = 1 << 17;
  private static final int MEMBERS = 4;
  private static final List<Element> FLOATS =
      List.of(
          new Element("float16", 2),
          new Element("bfloat16", 2),
          new Element("float32", 4),
          new Element("float64", 8));

  @Test
  void theConstantsAreTheKernels() throws IOException {
    assertThat(Files.readString(Path.of("../native/kernels/copy_table.cu")))
        .contains(
            " THREADS = " + CopyTable.THREADS + ";",
            " IN_FLIGHT = " + CopyTable.IN_FLIGHT + ";",
            " TILE_UNITS = THREADS * IN_FLIGHT;",
            " MAX_RANK = " + CopyTable.MAX_RANK + ";");
    assertThat(Launcher.ptx())
        .contains(".entry copy_table(", ".maxntid " + CopyTable.THREADS + ",");
  }

  @Test
  void theKernelAndTheHostMoveTheSameBytes() {
    for (int seed = 0; seed < 400; seed++) {
      var random = new Random(seed);
      try (var arena = Arena.ofConfined()) {
        MemorySegment memory = arena.allocate(2L * MEMBERS * MEMBER_BYTES, 64);
        byte[] before = new byte[(int) memory.byteSize()];
        random.nextBytes(before);
        List<Copy> copies = randomCopies(random, memory);
        boolean reading = random.nextBoolean();

        memory.copyFrom(MemorySegment.ofArray(before));
        copies.forEach(copy -> HostCopy.run(copy, reading));
        byte[] byHost = memory.toArray(JAVA_BYTE);
        memory.copyFrom(MemorySegment.ofArray(before));
        interpret(new CopyTable(copies, reading));

        assertThat(Arrays.mismatch(memory.toArray(JAVA_BYTE), byHost))
            .as("seed %d", seed)
            .isEqualTo(-1);
      }
    }
  }

  /** Two shapes with two members each, between slots of the memory. */
  private static List<Copy> randomCopies(Random random, MemorySegment memory) {
    var copies = new ArrayList<Copy>();
    while (copies.size() < MEMBERS) {
      boolean floats = random.nextBoolean();
      Element stored =
          floats ? FLOATS.get(random.nextInt(4)) : new Element("any", 1 << random.nextInt(5));
      Element local = floats ? FLOATS.get(random.nextInt(4)) : stored;
      var dims = new ArrayList<Copy.Dim>();
      long there = stored.sizeBytes();
      long here = (long) local.sizeBytes() * (random.nextInt(4) == 0 ? 2 : 1);
      int rank = random.nextInt(8);
      for (int d = 0; d < rank; d++) {
        int size = rank <= 2 && d == 0 ? 4 * random.nextInt(1, 200) : random.nextInt(2, 4);
        dims.addFirst(new Copy.Dim(size, there, here));
        there *= size + random.nextInt(2);
        here *= size + random.nextInt(2);
      }
      for (int twin = 0; twin < 2 && Math.max(there, here) + 64 < MEMBER_BYTES; twin++) {
        long slot = 2L * copies.size() * MEMBER_BYTES;
        long storedStart = memory.address() + slot + (long) stored.sizeBytes() * random.nextInt(2);
        // A plain copy's tensor may be aligned to less than its element.
        long localStart = (long) random.nextInt(2) * (floats ? local.sizeBytes() : 1);
        var block = new Block(memory.asSlice(slot + MEMBER_BYTES, MEMBER_BYTES), Block.HOST);
        copies.add(
            Copy.of(
                dims, new Copy.End(stored, storedStart), new Copy.End(local, localStart), block));
      }
    }
    return copies;
  }

  private static void interpret(CopyTable table) {
    long[] words = table.words();
    for (long block = 0; block < table.tiles(); block++) {
      int at = (table.families() - 1) * CopyTable.HEADER_WORDS;
      while (words[at] > block) {
        at -= CopyTable.HEADER_WORDS;
      }
      long tile = block - words[at];
      int pair = (int) (words[at + 2] + 2 * (tile / words[at + 1]));
      long begin = tile % words[at + 1] * CopyTable.TILE_UNITS;
      assertThat(words[at + 7]).isBetween(1L, (long) CopyTable.MAX_RANK);
      for (long unit = begin;
          unit < Math.min(begin + CopyTable.TILE_UNITS, words[at + 3]);
          unit++) {
        long from = words[pair];
        long to = words[pair + 1];
        long rest = unit;
        for (int d = 0; d < words[at + 7]; d++) {
          from += rest % words[at + 8 + d] * words[at + 14 + d];
          to += rest % words[at + 8 + d] * words[at + 20 + d];
          rest /= words[at + 8 + d];
        }
        move(from, to, (int) words[at + 4], (int) words[at + 5], (int) words[at + 6]);
      }
    }
  }

  private static void move(long from, long to, int width, int sourceKind, int targetKind) {
    if (from % Math.min(width * KIND_BYTES[sourceKind], 16) != 0
        || to % Math.min(width * KIND_BYTES[targetKind], 16) != 0
        || width > 16) {
      throw new AssertionError("the GPU would fault on a unit that is not aligned");
    }
    if (sourceKind == 0) {
      MemorySegment.copy(ALL, from, ALL, to, width);
      return;
    }
    for (long i = 0; i < width; i++) {
      long here = from + i * KIND_BYTES[sourceKind];
      long there = to + i * KIND_BYTES[targetKind];
      float value =
          switch (sourceKind) {
            case 1 -> Float.float16ToFloat(ALL.get(JAVA_SHORT_UNALIGNED, here));
            case 2 -> Float.intBitsToFloat(ALL.get(JAVA_SHORT_UNALIGNED, here) << 16);
            case 3 -> ALL.get(JAVA_FLOAT_UNALIGNED, here);
            default -> (float) ALL.get(JAVA_DOUBLE_UNALIGNED, here);
          };
      int bits = Float.floatToRawIntBits(value);
      int brain = Float.isNaN(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >>> 16) & 1)) >>> 16;
      switch (targetKind) {
        case 1 -> ALL.set(JAVA_SHORT_UNALIGNED, there, Float.floatToFloat16(value));
        case 2 -> ALL.set(JAVA_SHORT_UNALIGNED, there, (short) brain);
        case 3 -> ALL.set(JAVA_FLOAT_UNALIGNED, there, value);
        default -> ALL.set(JAVA_DOUBLE_UNALIGNED, there, value);
      }
    }
  }
}
