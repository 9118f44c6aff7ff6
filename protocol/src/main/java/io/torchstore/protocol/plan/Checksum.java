package io.torchstore.protocol.plan;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_LONG_UNALIGNED;

import java.lang.foreign.MemorySegment;
import java.util.Map;
import java.util.TreeMap;

/**
 * The checksum of one box, as docs/formats.md defines it. Each of the box's bytes is added once, in
 * ranges that may be cut anywhere, and may come in any order and from several threads.
 */
public final class Checksum {
  private static final long GAMMA = 0x9E3779B97F4A7C15L;

  /** By index, what has come of the words that no one range holds whole. */
  private final Map<Long, Long> cutWords = new TreeMap<>();

  private long sum;

  /** Adds the range that starts at that byte of the box. */
  public void add(long offsetBytes, MemorySegment range) {
    long start = Math.min(-offsetBytes & (Long.BYTES - 1), range.byteSize());
    long end = range.byteSize() - (range.byteSize() - start) % Long.BYTES;
    long whole = sumOfWords(range.asSlice(start, end - start), (offsetBytes + start) / Long.BYTES);
    synchronized (this) {
      sum += whole;
      addCut(offsetBytes, range.asSlice(0, start));
      addCut(offsetBytes + end, range.asSlice(end));
    }
  }

  private void addCut(long offsetBytes, MemorySegment bytes) {
    if (bytes.byteSize() > 0) {
      long bits = padded(bytes) << (offsetBytes % Long.BYTES * Byte.SIZE);
      cutWords.merge(offsetBytes / Long.BYTES, bits, (some, others) -> some | others);
    }
  }

  /** Never 0. */
  public synchronized long value() {
    long all = sum;
    for (Map.Entry<Long, Long> word : cutWords.entrySet()) {
      all += mix(word.getValue() + (word.getKey() + 1) * GAMMA);
    }
    return all == 0 ? 1 : all;
  }

  private static long sumOfWords(MemorySegment bytes, long firstIndex) {
    long words = bytes.byteSize() / Long.BYTES;
    long salt = firstIndex * GAMMA;
    long total = 0;
    for (long i = 0; i < words; i++) {
      salt += GAMMA;
      total += mix(bytes.getAtIndex(JAVA_LONG_UNALIGNED, i) + salt);
    }
    return total;
  }

  private static long padded(MemorySegment fewBytes) {
    long word = 0;
    for (int i = 0; i < fewBytes.byteSize(); i++) {
      word |= Byte.toUnsignedLong(fewBytes.get(JAVA_BYTE, i)) << (i * Byte.SIZE);
    }
    return word;
  }

  private static long mix(long word) {
    long x = (word ^ (word >>> 30)) * 0xBF58476D1CE4E5B9L;
    x = (x ^ (x >>> 27)) * 0x94D049BB133111EBL;
    return x ^ (x >>> 31);
  }
}
