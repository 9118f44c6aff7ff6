package io.torchstore.controller.catalog;

/** Owns the answers to recent requests, so that one that is repeated gets the same answer. */
final class RetryCache {
  private static final int KEPT = 100_000;
  private static final int OFFERS_KEPT = 16_384;

  /** Deletes, pins, drains, retractions and ends of takes that have applied. */
  final Recent<String, Outcome> requests = new Recent<>(KEPT);

  /** How each put ended. */
  final Recent<String, Outcome> puts = new Recent<>(KEPT);

  /** An offer ends with its Open, whose answer is therefore kept too. */
  final Recent<String, Outcome.Opened> offers = new Recent<>(OFFERS_KEPT);

  /** The last answer in each session, which no number of others' puts pushes out. */
  final Recent<String, Outcome.Stored> sessions = new Recent<>(KEPT);

  private final Blobs blobs;
  private final Changes changes;

  RetryCache(Blobs blobs, Changes changes) {
    this.blobs = blobs;
    this.changes = changes;
  }

  void ended(String putId, Outcome outcome) {
    puts.put(putId, outcome);
    changes.ended(putId);
  }

  /** The answer names a layout, which therefore lasts as long. */
  void offered(String putId, Outcome.Opened opened) {
    blobs.retain(opened.piece().layout());
    Outcome.Opened forgotten = offers.put(putId, opened);
    if (forgotten != null) {
      blobs.release(forgotten.piece().layout());
    }
  }
}
