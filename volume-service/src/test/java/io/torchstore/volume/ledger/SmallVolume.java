package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.base.Ticker;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** A ledger over four pages of host memory, with a clock that moves only when told. */
final class SmallVolume {
  static final long PAGE = Limits.PAGE_BYTES;
  static final long CAPACITY = 4 * PAGE;

  final Arenas arenas = new Arenas(CAPACITY, List.of(), 0);
  private final AtomicLong nowNanos = new AtomicLong();

  final Ledger ledger =
      new Ledger(
          arenas,
          new Ticker() {
            @Override
            public long read() {
              return nowNanos.get();
            }
          });

  static LeaseId local(String client, long number) {
    return new LeaseId(client, true, number);
  }

  static LeaseId remote(String client, long number) {
    return new LeaseId(client, false, number);
  }

  static void assertRefused(ErrorCode code, ThrowingCallable call) {
    assertThatThrownBy(call)
        .isInstanceOfSatisfying(
            StoreException.class, refusal -> assertThat(refusal.code()).isEqualTo(code));
  }

  void pass(Duration time) {
    nowNanos.addAndGet(time.toNanos());
  }

  long usedBytes() {
    return CAPACITY - arenas.pool(HOST).freeBytes();
  }

  Piece reserve(LeaseId lease, long piece, long sizeBytes) {
    return ledger.reserve(lease, piece, sizeBytes, HOST, Duration.ZERO).orElseThrow();
  }

  /** Leaves a sealed piece that nothing holds. */
  void store(long piece, long sizeBytes) {
    LeaseId lease = remote("writer", piece);
    reserve(lease, piece, sizeBytes);
    assertThat(ledger.seal(lease, piece)).isTrue();
  }

  void orderFreed(long piece) {
    ledger.obey(List.of(piece), piece);
  }
}
