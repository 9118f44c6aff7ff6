package io.torchstore.controller.catalog;

import java.util.OptionalLong;

/** Its bytes are those of the batches with an item left. With none ready it has no oldest. */
public record QueueStats(long ready, long taken, long sizeBytes, OptionalLong oldestPutMillis) {
  public static final QueueStats EMPTY = new QueueStats(0, 0, 0, OptionalLong.empty());

  public long ageMillis(long nowMillis) {
    return Math.max(0, nowMillis - oldestPutMillis.orElse(nowMillis));
  }
}
