package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.base.Ticker;
import io.torchstore.volume.arena.Arenas;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

/** A volume with room for three pieces. */
class BasesTest {
  private static final long SIZE = 1 << 20;

  private long nowNanos;
  private final Arenas arenas = new Arenas(3 * SIZE, List.of(), 0);
  private final Ledger ledger =
      new Ledger(
          arenas,
          new Ticker() {
            @Override
            public long read() {
              return nowNanos;
            }
          });

  private void put(long piece) {
    var lease = new LeaseId("writer", false, piece);
    assertThat(ledger.reserve(lease, piece, SIZE, HOST, Duration.ZERO)).isPresent();
    ledger.seal(lease, piece);
  }

  private void putKeepAndEvict(long piece, String... series) {
    put(piece);
    List.of(series).forEach(each -> ledger.keepBase(each, piece));
    ledger.condemn(piece);
  }

  @Test
  void evictedBaseCannotBeLeasedAndLastsUntilItsLastReaderMovesOn() {
    putKeepAndEvict(1, "a", "b");
    assertThatThrownBy(() -> ledger.lease(new LeaseId("reader", false, 1), List.of(1L), false))
        .hasMessageContaining("evicted");
    assertThat(ledger.base(1, 2 * SIZE)).isEmpty();

    putKeepAndEvict(2, "a");
    assertThat(ledger.baseOf("b", SIZE).map(Piece::id)).contains(1L);

    ledger.keepBase("b", 2);
    assertThat(ledger.base(1, SIZE)).isEmpty();
    assertThat(arenas.pool(HOST).freeBytes()).isEqualTo(2 * SIZE);
  }

  @Test
  void basesCountAsFreeAndTheOldestYieldsFirst() {
    putKeepAndEvict(1, "a");
    putKeepAndEvict(2, "b");
    assertThat(ledger.missingBytes(HOST, 3 * SIZE)).isZero();
    put(3);
    put(4);
    assertThat(ledger.base(1, SIZE)).isEmpty();
    assertThat(ledger.base(2, SIZE)).isPresent();
    put(5);
    assertThat(ledger.missingBytes(HOST, SIZE)).isEqualTo(SIZE);
  }

  @Test
  void baseOfAReaderThatHasGoneIsFreedInTheEnd() {
    putKeepAndEvict(1, "a");
    nowNanos += Bases.KEPT.toNanos() + 1;
    ledger.endLapsed();
    assertThat(arenas.pool(HOST).freeBytes()).isEqualTo(3 * SIZE);
  }
}
