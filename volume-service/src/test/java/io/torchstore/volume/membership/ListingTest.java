package io.torchstore.volume.membership;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.base.Ticker;
import io.torchstore.protocol.Limits;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class ListingTest {
  @Test
  void verdictThatAListMayHaveOvertakenFreesNothing() {
    var ledger = new Ledger(new Arenas(Limits.PAGE_BYTES, List.of(), 0), Ticker.systemTicker());
    var lease = new LeaseId("writer", false, 1);
    assertThat(ledger.reserve(lease, 7, 1, "", Duration.ZERO)).isPresent();
    ledger.seal(lease, 7);
    var listing = new Listing(ledger);
    long before = listing.answered();

    assertThat(listing.send()).containsExactly(7L);
    assertThat(listing.condemn(7, before)).isFalse();
    listing.noteAnswer();
    assertThat(listing.condemn(7, before)).isFalse();
    assertThat(ledger.keeps(7)).isTrue();

    assertThat(listing.condemn(7, listing.answered())).isTrue();
    assertThat(ledger.keeps(7)).isFalse();
  }
}
