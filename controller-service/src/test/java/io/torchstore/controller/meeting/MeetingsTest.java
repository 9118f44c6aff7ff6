package io.torchstore.controller.meeting;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Writer;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class MeetingsTest {
  private static final KeyName KEY = new KeyName("default", "policy");

  private final Meetings meetings = new Meetings();

  private Meetings.Arrival join(int rank, int size, String word) {
    return meetings.join(
        KEY, "topic", new Writer("run", rank, size), ByteString.copyFromUtf8(word));
  }

  private static List<String> heard(Meetings.Arrival arrival) {
    return arrival.words().resultNow().stream().map(ByteString::toStringUtf8).toList();
  }

  @Test
  void allRanksHearEveryWordInRankOrderOnceTheLastArrives() {
    Meetings.Arrival two = join(2, 3, "c");
    Meetings.Arrival zero = join(0, 3, "a");
    assertThat(two.words()).isNotDone();

    Meetings.Arrival one = join(1, 3, "b");

    assertThat(Stream.of(zero, one, two).map(MeetingsTest::heard))
        .containsOnly(List.of("a", "b", "c"));
  }

  @Test
  void rankThatGivesUpIsToldWhoWasAbsent() {
    Meetings.Arrival arrival = join(0, 4, "a");
    join(2, 4, "c");

    arrival.leave();

    assertThat(arrival.words().exceptionNow()).hasMessageContaining("ranks [1, 3]");
  }

  @Test
  void meetingIsNotHeldWithARankThatHasLeft() {
    join(0, 2, "stale").leave();
    Meetings.Arrival one = join(1, 2, "b");
    assertThat(one.words()).isNotDone();

    join(0, 2, "fresh");

    assertThat(heard(one)).containsExactly("fresh", "b");
  }

  @Test
  void leavingAMeetingThatWasHeldDisturbsNeitherItNorTheNext() {
    Meetings.Arrival first = join(0, 2, "a");
    join(1, 2, "b");
    Meetings.Arrival next = join(0, 2, "c");

    first.leave();
    join(1, 2, "d");

    assertThat(heard(first)).containsExactly("a", "b");
    assertThat(heard(next)).containsExactly("c", "d");
  }

  @Test
  void rankThatComesAgainReplacesItsEarlierArrival() {
    Meetings.Arrival earlier = join(0, 2, "stale");
    join(0, 2, "fresh");
    earlier.leave();

    assertThat(heard(join(1, 2, "b"))).containsExactly("fresh", "b");
    assertThat(earlier.words().exceptionNow()).hasMessageContaining("another caller");
  }

  @Test
  void ranksOfAnotherKeyTopicRunOrSizeDoNotMeet() {
    Meetings.Arrival arrival = join(0, 2, "a");
    var one = new Writer("run", 1, 2);

    meetings.join(new KeyName("default", "other"), "topic", one, ByteString.EMPTY);
    meetings.join(KEY, "other", one, ByteString.EMPTY);
    meetings.join(KEY, "topic", new Writer("other", 1, 2), ByteString.EMPTY);
    join(1, 3, "b");

    assertThat(arrival.words()).isNotDone();
  }
}
