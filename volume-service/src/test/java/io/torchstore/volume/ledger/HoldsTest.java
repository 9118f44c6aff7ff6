package io.torchstore.volume.ledger;

import static com.google.common.collect.Iterables.getOnlyElement;
import static io.torchstore.volume.arena.Arenas.HOST;
import static io.torchstore.volume.ledger.SmallVolume.CAPACITY;
import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.assertRefused;
import static io.torchstore.volume.ledger.SmallVolume.local;
import static io.torchstore.volume.ledger.SmallVolume.remote;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Role;
import io.torchstore.transport.local.RecallPage;
import io.torchstore.wire.Caller;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Leaseholder;
import io.torchstore.wire.Leaseholder.State;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

class HoldsTest {
  private final SmallVolume volume = new SmallVolume();
  private final Ledger ledger = volume.ledger;
  private final List<String> writersGone = new ArrayList<>();
  private final Holds holds = new Holds(ledger, writersGone::add);
  @AutoClose private final RecallPage page = new RecallPage();

  private void call(String client, boolean local, String token) {
    holds.noteCall(
        Caller.newBuilder().setClientId(client).setLocal(local).setProcess("pid 7").build(),
        new Bearer(token, Role.WRITE, true));
  }

  private void holdEvicted(LeaseId lease) {
    volume.store(1, CAPACITY);
    call(lease.clientId(), lease.local(), "expired");
    ledger.lease(lease, List.of(1L), true);
    volume.orderFreed(1);
  }

  private State end() {
    return getOnlyElement(holds.end(getOnlyElement(holds.list()).getId())).getState();
  }

  private void pass(Duration time) {
    volume.pass(time);
    holds.endRevoked((token, _) -> token.equals("expired"));
    holds.takeDue();
  }

  @Test
  void holderIsShownWithoutTheIdThatCouldReleaseItsLeases() {
    holdEvicted(remote("secret", 1));
    volume.pass(Duration.ofSeconds(9));

    Leaseholder holder = getOnlyElement(holds.list());

    assertThat(holder.toString())
        .contains("pid 7", "open_ended_read")
        .doesNotContain("secret", "expired");
    assertThat(holder.getUncountedBytes()).isEqualTo(CAPACITY);
    assertThat(holder.getHoldingMillis()).isEqualTo(9000);
    assertThat(holds.end("secret")).isEmpty();
  }

  @Test
  void remoteReaderLosesItsMemoryAtOnceAndCannotConfirm() {
    holdEvicted(remote("a", 1));

    end();

    assertThat(volume.usedBytes()).isZero();
    assertRefused(ErrorCode.VERSION_EVICTED, () -> ledger.confirm(remote("a", 1)));
    assertThat(writersGone).isEmpty();
  }

  @Test
  void localReaderIsToldBeforeItsMemoryIsTakenAndPutsWaitForThat() {
    ledger.beginLocal("a", Optional.of(page));
    holdEvicted(local("a", 5));

    assertThat(end()).isEqualTo(State.ENDING);
    holds.takeDue();
    assertThat(page.isTaken(5)).isFalse();
    assertThat(ledger.full("v", HOST, PAGE).patience()).isEqualTo(StoreException.UNTIL_DEADLINE);

    pass(Holds.GRACE);
    assertThat(volume.usedBytes()).isZero();
    assertThat(List.of(page.isTaken(5), page.isTaken(6))).containsExactly(true, false);
  }

  @Test
  void localReaderThatHeedsNoRecallKeepsItsMemoryUntilItLetsGo() {
    ledger.beginLocal("a", Optional.empty());
    holdEvicted(local("a", 1));

    assertThat(end()).isEqualTo(State.LINGERING);
    pass(Duration.ofDays(1));
    assertThat(volume.usedBytes()).isEqualTo(CAPACITY);

    ledger.release(local("a", 1));
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void localWriterLosesItsPutButNoOtherGetsThePagesThatItMayStillWrite() {
    Session session = ledger.beginLocal("a", Optional.of(page));
    volume.reserve(local("a", 1), 1, PAGE);
    volume.reserve(local("a", 2), 2, PAGE);

    assertThat(end()).isEqualTo(State.LINGERING);
    pass(Duration.ofDays(1));
    assertThat(writersGone).containsExactly("a");
    assertThat(volume.usedBytes()).isEqualTo(2 * PAGE);

    assertThat(ledger.seal(local("a", 1), 1)).isFalse();
    assertThat(volume.usedBytes()).isEqualTo(PAGE);
    ledger.end(session);
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void revokedTokenEndsItsLeasesButOneThatIsMissedForAMomentDoesNot() {
    holdEvicted(remote("a", 1));
    volume.pass(Duration.ofDays(1));
    holds.endRevoked((_, _) -> false);

    pass(Holds.REVOKED.dividedBy(2));
    assertThat(volume.usedBytes()).isEqualTo(CAPACITY);
    pass(Holds.REVOKED.dividedBy(2));
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void clientThatHasShownItsNextTokenKeepsItsLeases() {
    holdEvicted(remote("a", 1));
    call("a", false, "new");

    pass(Duration.ofDays(1));

    assertThat(volume.usedBytes()).isEqualTo(CAPACITY);
  }
}
