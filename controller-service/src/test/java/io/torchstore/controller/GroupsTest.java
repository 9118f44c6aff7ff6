package io.torchstore.controller;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.base.Ticker;
import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.meeting.Groups;
import io.torchstore.controller.meeting.Meetings;
import java.time.Duration;
import org.junit.jupiter.api.Test;

class GroupsTest {
  private static final KeyName NAME = new KeyName("", "g");
  private long nowNanos;
  private final Groups groups =
      new Groups(
          new Ticker() {
            @Override
            public long read() {
              return nowNanos;
            }
          });

  private Meetings.Arrival join(int rank, int size) {
    return groups.join(NAME, rank, size, ByteString.EMPTY);
  }

  @Test
  void ranksThatHaveHeardOfADisagreementMayBeginAnew() {
    Meetings.Arrival first = join(0, 3);
    assertThatThrownBy(() -> join(1, 4)).hasMessageContaining("rank 1 says that the group has 4");
    assertThat(first.words()).isCompletedExceptionally();

    join(0, 3);
    join(2, 3);
    assertThat(join(1, 3).words().join()).hasSize(3);
  }

  @Test
  void rankThatFallsSilentLeavesTheListing() {
    var group = new Groups.Identity(NAME, 7, 2);
    groups.attend(group, new Groups.Rank(0, "a", 0), false);
    nowNanos += Duration.ofSeconds(10).toNanos();
    groups.attend(group, new Groups.Rank(1, "b", 0), false);
    assertThat(groups.list().getFirst().ranks()).hasSize(2);

    nowNanos += Duration.ofSeconds(10).toNanos();
    assertThat(groups.list().getFirst().ranks()).extracting(Groups.Rank::host).containsExactly("b");
  }
}
