package io.torchstore.volume.ledger;

/** What a volume's disk holds and has done: all 0 if it has none. Guarded by the ledger. */
final class DiskCounts {
  long limitBytes;
  long usedBytes;
  long unwrittenBytes;
  long writtenBytes;
  long loadedBytes;
  long scrubbedBytes;
  long damagedFiles;
  long failedWrites;
}
