package io.torchstore.protocol;

import io.torchstore.wire.ErrorCode;

/** Every bound that the services put on what clients send. */
public final class Limits {
  public static final int KEY_BYTES = 1024;
  public static final int STORE_NAME_BYTES = 256;
  public static final int RUN_NAME_BYTES = 256;
  public static final int METADATA_BYTES = 64 << 10;
  public static final int ATTACHMENT_BYTES = 16 << 20;
  public static final int TOKEN_BYTES = 4096;
  public static final int WRITERS = 65_536;
  public static final int TENSOR_RANK = 64;

  /** Entries, and the dicts and lists around them. */
  public static final int SCHEMA_NODES = 2_000_000;

  public static final int BLOB_BYTES = 128 << 20;
  public static final long PIECE_BYTES = 1L << 50;

  /** One writer's pickled objects, which clients hold whole in memory. */
  public static final long OBJECT_BYTES = 16L << 30;

  public static final long TTL_MILLIS = 100L * 365 * 24 * 3600 * 1000;
  public static final int PAGE_ITEMS = 2000;
  public static final int REMOTE_LEASE_SECONDS = 30;

  /** Past this many changes that wait for the catalog's log, a call is told to try again. */
  public static final int WAITING_CHANGES = 4096;

  public static final int SAMPLES = 1024;

  /** Over all entries of one rank of a group. Their checksums must fit one message. */
  public static final int RANK_BOXES = 450_000;

  public static final int MEETING_WORD_BYTES = 8 << 10;

  /** The most that one message carries of a blob or a piece. */
  public static final int CHUNK_BYTES = 2 << 20;

  /** Of the regions that one delta is about. */
  public static final int DELTA_BYTES = 4 << 20;

  /** The most that one request moves by tcp or ucx. */
  public static final int TRANSFER_BYTES = 64 << 20;

  /** Pieces up to this size may travel inside the call that would have leased them. */
  public static final int INLINE_BYTES = 16 << 10;

  /** Volumes hand memory out in multiples of this, so that any extent can be mapped alone. */
  public static final int PAGE_BYTES = 4096;

  /** Pieces of up to half a page share one, in slots of a power of two from this size on. */
  private static final int LEAST_SLOT_BYTES = 64;

  /** In one batch of a queue, and in one take. */
  public static final int QUEUE_ITEMS = 100_000;

  /** What one report of a client may add to the metrics. */
  public static final int REPORT_EVENTS = 16_384;

  public static final long REPORT_BYTES = 16L << 40;

  /**
   * What a volume pulls at a time. A copy that passes through one more volume is that much later.
   */
  public static final int PULL_CHUNK_BYTES = 8 << 20;

  private Limits() {}

  /** Refuses {@code actual} if it is above {@code limit}, or an unsigned value that overflowed. */
  public static void check(String what, long actual, long limit) {
    if (actual < 0 || actual > limit) {
      throw new StoreException(
          ErrorCode.INVALID_INPUT,
          "%s is %s, and the limit is %d".formatted(what, Long.toUnsignedString(actual), limit));
    }
  }

  /** The memory that a piece of this size takes in a volume. */
  public static long footprint(long sizeBytes) {
    return Math.ceilDiv(sizeBytes, PAGE_BYTES) * PAGE_BYTES;
  }

  /** The same in host memory with no disk behind it. */
  public static long packedFootprint(long sizeBytes) {
    return sizeBytes == 0 || sizeBytes > PAGE_BYTES / 2
        ? footprint(sizeBytes)
        : Math.max(LEAST_SLOT_BYTES, Long.highestOneBit(2 * sizeBytes - 1));
  }
}
