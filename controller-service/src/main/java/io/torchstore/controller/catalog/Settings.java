package io.torchstore.controller.catalog;

/** What the leader was started with. log.proto says what each field means. */
public record Settings(
    int keepVersions,
    long openTimeoutMillis,
    int replication,
    long repairAfterMillis,
    long lostAfterMillis,
    boolean keepsLog) {
  static final Settings BEFORE_START = new Settings(1, 0, 1, 0, 0, false);
}
