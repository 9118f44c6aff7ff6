package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.assertRefused;
import static io.torchstore.volume.ledger.SmallVolume.remote;
import static io.torchstore.wire.ErrorCode.UNAVAILABLE;
import static io.torchstore.wire.ErrorCode.VERSION_EVICTED;
import static java.time.Duration.ZERO;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.CopyCache.State;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class CopyCacheTest {
  private static final LeaseId READER = remote("reader", 1);
  private static final LeaseId OTHER = remote("other", 1);

  private final SmallVolume volume = new SmallVolume();
  private final Ledger ledger = volume.ledger;
  private final CopyCache copies = new CopyCache(ledger);

  /** Asks for pieces of two pages each. Returns the copies that are to be pulled. */
  private List<Copy> fetch(LeaseId lease, long... pieces) {
    var added = new ArrayList<Copy>();
    copies.beginFetch(
        lease,
        LongStream.of(pieces).mapToObj(id -> new CopyCache.Wanted(id, 2 * PAGE, true)).toList(),
        added::add);
    return added;
  }

  private Optional<List<Long>> granted(LeaseId lease) {
    return copies.finishFetch(lease, false, ZERO).map(all -> all.stream().map(Piece::id).toList());
  }

  private void finish(Copy copy) {
    copies.advance(copy, copy.sizeBytes());
    copies.endPull(copy, null);
  }

  private void hold(long... pieces) {
    fetch(OTHER, pieces).forEach(this::finish);
    ledger.release(OTHER);
  }

  @Test
  void readersShareOnePullAndReadNothingBeforeItEnds() {
    Copy copy = fetch(READER, 1).getFirst();
    assertThat(fetch(OTHER, 1)).isEmpty();
    assertThat(granted(READER)).isEmpty();
    assertRefused(VERSION_EVICTED, () -> ledger.copying(READER, 1, false, piece -> piece));
    assertRefused(VERSION_EVICTED, () -> ledger.lease(remote("third", 1), List.of(1L), false));

    finish(copy);

    assertThat(granted(READER)).contains(List.of(1L));
    assertThat(granted(READER)).contains(List.of(1L));
    assertThat(granted(OTHER)).contains(List.of(1L));
    assertThat(ledger.lease(remote("third", 1), List.of(1L), false)).containsExactly(copy);
  }

  @Test
  void eachCopyThatGoesIsCountedOnceUnderItsCause() {
    hold(1, 2);
    hold(3);
    ledger.condemn(2);
    assertThat(ledger.pieceTable.copyBytes()).isEqualTo(2 * PAGE);

    copies.makeWay(HOST, 4 * PAGE);

    assertThat(ledger.pieceTable.evictions).containsExactlyInAnyOrder(PieceTable.Eviction.values());
    assertThat(ledger.pieceTable.copyBytes()).isZero();
  }

  @Test
  void pieceWithNoRoomIsLeftOutAndDoesNotEvictItsCompanions() {
    hold(2);

    fetch(READER, 1, 3, 2).forEach(this::finish);

    assertThat(fetch(READER, 1, 3, 2)).isEmpty();
    assertThat(granted(READER)).contains(List.of(1L, 2L));
  }

  @Test
  void newCopyEvictsTheLeastRecentlyUsedAndNeverAWritersPiece() {
    hold(1, 2);
    hold(1);
    hold(3);
    assertThat(LongStream.of(1, 2, 3).mapToObj(copies::state))
        .containsExactly(State.COMPLETE, State.ABSENT, State.COMPLETE);

    assertThat(copies.makeWay(HOST, 3 * PAGE)).isNotPositive();
    volume.store(9, 3 * PAGE);
    assertThat(fetch(READER, 4)).isEmpty();
    assertThat(granted(READER)).contains(List.of());
  }

  @Test
  void writerEvictsAnIdleCopyBeforeItCancelsAPull() {
    Copy pulling = fetch(READER, 1).getFirst();
    hold(2);

    assertThat(copies.makeWay(HOST, 2 * PAGE)).isZero();
    assertThat(copies.state(1)).isEqualTo(State.PULLING);

    assertThat(copies.makeWay(HOST, 4 * PAGE)).isZero();
    assertThat(granted(READER)).contains(List.of());
    assertThat(volume.usedBytes()).as("while chunks may still land").isEqualTo(2 * PAGE);
    copies.endPull(pulling, null);
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void writerWaitsForALeasedCopyAndCannotCountOnAView() {
    hold(1, 2);
    ledger.lease(READER, List.of(1L), false);
    ledger.lease(OTHER, List.of(2L), true);

    assertThat(copies.makeWay(HOST, 4 * PAGE)).isEqualTo(2 * PAGE);
    assertThat(ledger.full("v", HOST, 2 * PAGE).patience())
        .isEqualTo(StoreException.UNTIL_DEADLINE);
    assertThat(ledger.full("v", HOST, 4 * PAGE).patience()).isEqualTo(StoreException.BRIEFLY);
    assertRefused(VERSION_EVICTED, () -> ledger.lease(remote("late", 1), List.of(1L), false));
    assertThat(ledger.copying(READER, 1, false, Piece::id)).isEqualTo(1L);

    ledger.release(READER);
    assertThat(volume.usedBytes()).isEqualTo(2 * PAGE);
  }

  @Test
  void readerThatWaitsKeepsItsVersionWhileTheKeyIsOverwritten() {
    List<Copy> pulled = fetch(READER, 1);
    Copy unwanted = fetch(OTHER, 2).getFirst();
    volume.orderFreed(1);
    volume.orderFreed(2);
    ledger.release(OTHER);
    assertThat(unwanted.isEvicted()).isTrue();
    copies.endPull(unwanted, null);

    pulled.forEach(this::finish);

    assertThat(granted(READER)).contains(List.of(1L));
    ledger.release(READER);
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void failedPullFailsEveryWaitingReaderAndMayBeTriedAgain() {
    Copy copy = fetch(READER, 1).getFirst();
    fetch(OTHER, 1);

    copies.endPull(copy, new StoreException(UNAVAILABLE, "no source"));

    assertRefused(UNAVAILABLE, () -> granted(READER));
    assertThat(fetch(READER, 1)).hasSize(1);
    assertRefused(UNAVAILABLE, () -> granted(OTHER));
    assertThat(volume.usedBytes()).isEqualTo(2 * PAGE);
  }

  @Test
  void anotherVolumeLearnsHowMuchOfACopyIsReady() {
    Copy copy = fetch(READER, 1).getFirst();
    copies.advance(copy, PAGE);
    assertThat(copies.awaitBytes(OTHER, 1, 0, ZERO).readyBytes()).isEqualTo(PAGE);

    copies.endPull(copy, null);

    assertRefused(VERSION_EVICTED, () -> copies.awaitBytes(OTHER, 1, PAGE, ZERO));
    assertThat(volume.usedBytes()).as("while it may still be reading").isEqualTo(2 * PAGE);
  }
}
