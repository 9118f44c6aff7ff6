package io.torchstore.volume.fanout;

import com.google.common.base.Ticker;

/**
 * Owns the measure of how fast whole chunks arrive, over all pulls of this process together, since
 * those share its network.
 */
final class LinkSpeed {
  /** What a thread is sure to decode, with a tenth of the values changed. */
  private static final double THREAD_BYTES_PER_NANO = 0.35;

  private static final long WINDOW_BYTES = 64 << 20;
  private static final int PULLS_FOR_A_MEASURE = 64;

  private final Ticker clock;
  private final double slowBytesPerNano;
  private int inFlight;
  private long sinceNanos;
  private double bytes;
  private double busyNanos;
  private int pulls;

  LinkSpeed(Ticker clock, int threads) {
    this.clock = clock;
    slowBytesPerNano = THREAD_BYTES_PER_NANO * threads;
  }

  synchronized void begin() {
    count(1);
  }

  synchronized void end(long arrivedBytes) {
    count(-1);
    bytes += (double) arrivedBytes;
    if (inFlight == 0 ? bytes > WINDOW_BYTES : bytes > 8 * WINDOW_BYTES) {
      bytes /= 2;
      busyNanos /= 2;
    }
  }

  private void count(int change) {
    long nowNanos = clock.read();
    busyNanos += inFlight > 0 ? (double) (nowNanos - sinceNanos) : 0;
    sinceNanos = nowNanos;
    inFlight += change;
  }

  synchronized boolean isFast() {
    return bytes > slowBytesPerNano * busyNanos;
  }

  /** A fast link may have seemed a little slow on a cold or busy host, so it is measured again. */
  synchronized boolean shouldGoWhole() {
    boolean isInDoubt = 4 * bytes > slowBytesPerNano * busyNanos;
    return isFast() || (isInDoubt && pulls++ % PULLS_FOR_A_MEASURE == 0);
  }
}
