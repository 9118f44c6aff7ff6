package io.torchstore.cli.client;

import io.torchstore.protocol.Sizes;

/** A bar on standard error, if that is a terminal. Any thread may advance it. */
public final class Progress implements AutoCloseable {
  private static final boolean ON_TERMINAL = Boolean.getBoolean("torchstore.terminal");
  private static final long REDRAW_NANOS = 100_000_000;
  private static final int CELLS = 20;

  private final String label;
  private final long startNanos = System.nanoTime();
  private long drawnNanos = startNanos - REDRAW_NANOS;
  private long totalBytes;
  private long doneBytes;
  private int drawnWidth;

  public Progress(String label, long totalBytes) {
    this.label = label;
    this.totalBytes = Math.max(totalBytes, 1);
  }

  /** For a total that is known only once the work has begun. */
  public synchronized void expect(long bytes) {
    totalBytes = Math.max(bytes, 1);
  }

  public synchronized void advance(long bytes) {
    doneBytes += bytes;
    long now = System.nanoTime();
    if (ON_TERMINAL && now - drawnNanos >= REDRAW_NANOS) {
      drawnNanos = now;
      draw(
          "%s [%s] %s of %s, %s/s"
              .formatted(
                  label,
                  bar(doneBytes, totalBytes),
                  Sizes.format(doneBytes),
                  Sizes.format(totalBytes),
                  Sizes.format((long) (doneBytes * 1e9 / (now - startNanos + 1)))));
    }
  }

  static String bar(long doneBytes, long totalBytes) {
    int full = Math.clamp(CELLS * doneBytes / totalBytes, 0, CELLS);
    return "#".repeat(full) + "-".repeat(CELLS - full);
  }

  /** The cursor goes back to the start, so that a message overwrites the bar. */
  private void draw(String line) {
    System.err.print(line + " ".repeat(Math.max(0, drawnWidth - line.length())) + "\r");
    drawnWidth = line.length();
  }

  @Override
  public synchronized void close() {
    if (drawnWidth > 0) {
      draw("");
    }
  }
}
