package io.torchstore.controller.readers;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.base.Ticker;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.meters.ReaderMeters;
import io.torchstore.wire.Key;
import io.torchstore.wire.ListReadersRequest;
import io.torchstore.wire.ReaderInfo;
import io.torchstore.wire.ReaderStatus;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import org.junit.jupiter.api.Test;

class ReadersTest extends Ticker implements Readers.History {
  private static final Key KEY = Key.newBuilder().setName("policy").build();

  private final List<Version> kept = new ArrayList<>();
  private final Map<Long, Long> commits = new HashMap<>();
  private final SimpleMeterRegistry meters = new SimpleMeterRegistry();
  private final Readers readers = new ReaderMeters(meters, this, this).readers;
  private long seconds;

  @Override
  public long read() {
    return seconds * 1_000_000_000;
  }

  @Override
  public List<Version> versions(KeyName key) {
    return kept;
  }

  @Override
  public OptionalLong committedNanos(long version) {
    return OptionalLong.of(commits.get(version));
  }

  /** Each version's step is ten times its number, and only the last two are kept. */
  private void commit(long number) {
    var step = OptionalLong.of(10 * number);
    kept.add(new Version(new KeyName("", "policy"), number, step, "", "", 0, List.of(), false));
    kept.removeIf(version -> version.number() < number - 1);
    commits.put(number, read());
  }

  private static ReaderStatus.Builder holding(long id, long version) {
    return ReaderStatus.newBuilder()
        .setId(id)
        .setKey(KEY)
        .setVersion(version)
        .setStep(10 * version);
  }

  private List<Long> lag(long id) {
    ReaderInfo info = readers.find(id).orElseThrow();
    return List.of(info.getLagSteps(), info.getLagMillis());
  }

  @Test
  void lagCountsFromTheFirstVersionThatItMissedThoughThatIsEvicted() {
    commit(1);
    readers.report(holding(7, 1).build());
    assertThat(lag(7)).containsExactly(0L, 0L);

    for (long number = 2; number <= 5; number++) {
      seconds += 3;
      commit(number);
      seconds += 1;
      readers.report(holding(7, 1).build());
    }
    assertThat(lag(7)).containsExactly(40L, 13_000L);

    readers.report(holding(7, 4).build());
    assertThat(lag(7)).containsExactly(10L, 1000L);
  }

  @Test
  void newcomerIsNotBlamedForTheAgeOfAVersion() {
    commit(1);
    seconds = 1000;
    readers.report(holding(7, 0).clearStep().build());
    seconds += 2;

    assertThat(readers.find(7).orElseThrow().getLagMillis()).isEqualTo(2000);
    assertThat(readers.find(7).orElseThrow().hasLagSteps()).isFalse();
  }

  @Test
  void readerThatLeavesOrFallsSilentTakesItsSeriesAlong() {
    readers.report(holding(1, 3).build());
    seconds += 10;
    readers.report(holding(2, 4).build());
    readers.report(holding(3, 5).build());
    readers.report(holding(3, 5).setHasLeft(true).build());
    seconds += 6;

    assertThat(meters.get("torchstore.readers").gauge().value()).isEqualTo(1);
    assertThat(meters.get("torchstore.reader.version").gauges())
        .extracting(gauge -> gauge.getId().getTag("reader") + "=" + gauge.value())
        .containsExactly("000000000002=4.0");
  }

  @Test
  void listHasOnlyThoseOfTheKeyThatHoldEnough() {
    readers.report(holding(1, 3).build());
    readers.report(holding(2, 4).build());
    readers.report(holding(3, 5).setStep(1).build());
    readers.report(holding(4, 5).setKey(Key.getDefaultInstance()).build());
    var request = ListReadersRequest.newBuilder();

    assertThat(readers.list(request.build())).hasSize(4);
    assertThat(readers.list(request.setKey(KEY).setLeastVersion(4).setLeastStep(30).build()))
        .extracting(info -> info.getStatus().getId())
        .containsExactly(2L);
  }

  @Test
  void readersAndTheirTextsAreBounded() {
    assertThatThrownBy(() -> readers.report(holding(0, 1).setError("x".repeat(513)).build()))
        .hasMessageContaining("the limit is 512");
    for (int id = 0; id < Readers.MOST; id++) {
      readers.report(holding(id, 1).build());
    }

    assertThatThrownBy(() -> readers.report(holding(-1, 1).build()))
        .hasMessageContaining("the limit is 16384");
    assertThat(meters.get("torchstore.reader.version").gauges()).hasSize(1024);
  }
}
