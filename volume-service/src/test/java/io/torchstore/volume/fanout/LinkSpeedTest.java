package io.torchstore.volume.fanout;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.base.Ticker;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class LinkSpeedTest {
  private static final int CHUNK_BYTES = 8 << 20;

  private long nowNanos;
  private final LinkSpeed speed =
      new LinkSpeed(
          new Ticker() {
            @Override
            public long read() {
              return nowNanos;
            }
          },
          2);

  private void pull(int atOnce, double bytesPerNano) {
    for (int round = 0; round < 100; round++) {
      IntStream.range(0, atOnce).forEach(_ -> speed.begin());
      nowNanos += (long) ((double) atOnce * CHUNK_BYTES / bytesPerNano);
      IntStream.range(0, atOnce).forEach(_ -> speed.end(CHUNK_BYTES));
      nowNanos += 1_000_000_000;
    }
  }

  private long wholeOf(int pulls) {
    return IntStream.range(0, pulls).filter(_ -> speed.shouldGoWhole()).count();
  }

  @Test
  void pullsThatShareAFastLinkGoWholeUntilItSlows() {
    pull(16, 3);
    assertThat(wholeOf(128)).isEqualTo(128);
    pull(16, 0.12);
    assertThat(wholeOf(128)).isZero();
  }

  @Test
  void linkThatIsOnlyALittleSlowIsMeasuredAgain() {
    pull(1, 0.5);
    assertThat(wholeOf(128)).isEqualTo(2);
  }
}
