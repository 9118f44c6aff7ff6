package io.torchstore.controller.meters;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.base.Ticker;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.wire.ClientReport;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class LoadsTest {
  private long nowMillis = 1000;

  @Test
  void loadIsTimedFromItsCommitWithoutTheWaitOfItsReport() {
    var meters = new SimpleMeterRegistry();
    var clock =
        new Ticker() {
          @Override
          public long read() {
            return TimeUnit.MILLISECONDS.toNanos(nowMillis);
          }
        };
    var loads = new Loads(meters, clock);
    loads.published(7);
    nowMillis += 520;
    var report = ClientReport.newBuilder();
    report.addLoadsBuilder().setVersion(7).setMicrosAgo(500_000);
    report.addLoadsBuilder().setVersion(7).setMicrosAgo(600_000);
    report.addLoadsBuilder().setVersion(8);

    loads.take(report.build());
    loads.take(report.build());

    Timer timer = meters.get("torchstore.commit.to.load").timer();
    assertThat(timer.count()).isOne();
    assertThat(timer.totalTime(TimeUnit.MILLISECONDS)).isEqualTo(20);
  }
}
