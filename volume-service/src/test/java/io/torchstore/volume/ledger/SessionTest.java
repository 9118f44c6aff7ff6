package io.torchstore.volume.ledger;

import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.assertRefused;
import static io.torchstore.volume.ledger.SmallVolume.local;
import static io.torchstore.volume.ledger.SmallVolume.remote;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class SessionTest {
  private final SmallVolume volume = new SmallVolume();
  private final Ledger ledger = volume.ledger;

  @Test
  void endOfASessionFreesItsReservationsButNotWhatItSealed() {
    Session session = ledger.beginLocal("a", Optional.empty());
    volume.reserve(local("a", 1), 1, PAGE);
    ledger.seal(local("a", 1), 1);
    volume.reserve(local("a", 2), 2, 2 * PAGE);

    ledger.end(session);
    ledger.end(session);

    assertThat(ledger.pieceIds()).containsExactly(1L);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);
  }

  @Test
  void endOfASessionLetsGoOfWhatItWasReading() {
    Session session = ledger.beginLocal("a", Optional.empty());
    volume.store(1, PAGE);
    ledger.lease(local("a", 1), List.of(1L), true);
    volume.orderFreed(1);

    ledger.end(session);

    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void localCallAfterTheSocketClosedIsRefused() {
    ledger.end(ledger.beginLocal("a", Optional.empty()));

    assertRefused(ErrorCode.UNAVAILABLE, () -> volume.reserve(local("a", 1), 1, PAGE));
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void localCallIsNeverGivenALeaseThatCanLapse() {
    ledger.touch("a", false);

    assertRefused(ErrorCode.UNAVAILABLE, () -> volume.reserve(local("a", 1), 1, PAGE));
  }

  @Test
  void twoSocketsCannotShareAClientId() {
    ledger.beginLocal("a", Optional.empty());

    assertRefused(ErrorCode.INVALID_INPUT, () -> ledger.beginLocal("a", Optional.empty()));
  }

  @Test
  void localSessionNeverLapses() {
    ledger.beginLocal("a", Optional.empty());
    volume.reserve(local("a", 1), 1, PAGE);

    volume.pass(Duration.ofDays(365));

    assertThat(ledger.endLapsed()).isEmpty();
    assertThat(ledger.seal(local("a", 1), 1)).isTrue();
  }

  @Test
  void silentRemoteWriterLapsesAndIsReportedOnce() {
    volume.reserve(remote("a", 1), 1, PAGE);
    volume.pass(Ledger.REMOTE_LEASE);
    assertThat(ledger.endLapsed()).isEmpty();

    volume.pass(Duration.ofNanos(1));

    assertThat(ledger.endLapsed()).containsExactly("a");
    assertThat(ledger.endLapsed()).isEmpty();
    assertThat(volume.usedBytes()).isZero();
    assertRefused(ErrorCode.PUT_ABORTED, () -> ledger.copying(remote("a", 1), 1, true, Piece::id));
  }

  @Test
  void silentRemoteReaderLapsesWithoutAReport() {
    volume.store(1, PAGE);
    ledger.lease(remote("a", 1), List.of(1L), false);

    volume.pass(Ledger.REMOTE_LEASE.plusSeconds(1));

    assertThat(ledger.endLapsed()).isEmpty();
    assertRefused(
        ErrorCode.VERSION_EVICTED, () -> ledger.copying(remote("a", 1), 1, false, Piece::id));
  }

  @Test
  void renewingKeepsARemoteSession() {
    volume.reserve(remote("a", 1), 1, PAGE);

    for (int i = 0; i < 3; i++) {
      volume.pass(Ledger.REMOTE_LEASE);
      assertThat(ledger.endLapsed()).isEmpty();
      ledger.touch("a", false);
    }

    assertThat(ledger.seal(remote("a", 1), 1)).isTrue();
  }
}
