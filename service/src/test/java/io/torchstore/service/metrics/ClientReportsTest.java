package io.torchstore.service.metrics;

import static io.torchstore.wire.Direction.DIRECTION_DIRECT;
import static io.torchstore.wire.Direction.DIRECTION_IN;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.CopiesMade;
import io.torchstore.wire.Direction;
import io.torchstore.wire.HandleLookups;
import io.torchstore.wire.VersionLoaded;
import java.util.List;
import org.junit.jupiter.api.Test;

class ClientReportsTest {
  private final SimpleMeterRegistry meters = new SimpleMeterRegistry();
  private final Traffic traffic = new Traffic(meters);
  private final ClientReports volume = ClientReports.ofVolume(traffic);

  private static CopiesMade.Builder copy(String transport, Direction direction, long bytes) {
    return CopiesMade.newBuilder()
        .setTransport(transport)
        .setDirection(direction)
        .setUnseenBytes(bytes);
  }

  private static ClientReport.Builder seven() {
    return ClientReport.newBuilder().addCopies(copy("shm", DIRECTION_IN, 7));
  }

  private double bytes() {
    return meters.get("torchstore.transfer").counters().stream().mapToDouble(Counter::count).sum();
  }

  @Test
  void repeatedReportCountsOnce() {
    assertThat(volume.take(seven().setId(1).build())).isTrue();
    assertThat(volume.take(seven().setId(1).build())).isFalse();
    assertThat(volume.take(seven().setId(2).build())).isTrue();

    assertThat(bytes()).isEqualTo(14);
  }

  @Test
  void unknownNamesMakeNoSeriesAndSpoilNothingElse() {
    int series = meters.getMeters().size();

    volume.take(
        seven()
            .addCopies(copy("pigeon", DIRECTION_IN, 100).addMicros(1).setErrors(1))
            .addCopies(copy("shm", DIRECTION_IN, 100).setDirectionValue(99))
            .addLookups(HandleLookups.newBuilder().setTransport("pigeon").setHits(1))
            .build());

    assertThat(meters.getMeters()).hasSize(series);
    assertThat(bytes()).isEqualTo(7);
  }

  @Test
  void bytesCountOnlyAtTheServiceThatTheyConcern() {
    ClientReport both = seven().addCopies(copy("tcp", DIRECTION_DIRECT, 100)).build();

    volume.take(both);
    assertThat(bytes()).isEqualTo(7);
    ClientReports.ofController(traffic).take(both);
    assertThat(bytes()).isEqualTo(107);
  }

  @Test
  void absurdReportIsRefusedWhole() {
    for (ClientReport.Builder absurd :
        List.of(
            seven().addCopies(copy("shm", DIRECTION_IN, -1)),
            seven().addCopies(copy("shm", DIRECTION_IN, Limits.REPORT_BYTES)),
            seven().addCopies(copy("shm", DIRECTION_IN, 0).addMicros(Long.MAX_VALUE)),
            seven().addCopies(copy("shm", DIRECTION_IN, 0).setErrors(-1)),
            seven().addLookups(HandleLookups.newBuilder().setMisses(Limits.REPORT_EVENTS + 1)),
            seven().addLoads(VersionLoaded.newBuilder().setMicrosAgo(-1)))) {
      assertThatThrownBy(() -> volume.take(absurd.build())).hasMessageContaining("the limit is");
    }

    assertThat(bytes()).isZero();
  }
}
