package io.torchstore.controller.raft;

import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.LogRecord;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class OverloadTest {
  @TempDir Path folder;

  private static LogRecord.Builder tick() {
    return LogRecord.newBuilder().setTick(Done.getDefaultInstance());
  }

  @Test
  void changeBeyondTheQueueIsToldToTryAgainAndTheRestAreApplied() throws Exception {
    try (var member = new Member(LogSettings.lone(folder, true));
        var threads = Executors.newVirtualThreadPerTaskExecutor()) {
      CatalogLog log = member.parts.log;
      var refused = new CompletableFuture<StoreException>();
      var changes = new ArrayList<Future<Boolean>>();

      // Nothing is applied during a read.
      StoreException refusal =
          log.read(_ -> {
            for (int each = 0; each <= Limits.WAITING_CHANGES; each++) {
              changes.add(
                  threads.submit(() -> {
                    try {
                      return log.submit(tick()) != null;
                    } catch (StoreException failure) {
                      refused.complete(failure);
                      return false;
                    }
                  }));
            }
            return refused.join();
          });

      assertThat(refusal).hasMessageContaining("overloaded");
      assertThat(refusal.code()).isEqualTo(ErrorCode.UNAVAILABLE);
      assertThat(refusal.patience()).isPositive();
      int applied = 0;
      for (Future<Boolean> change : changes) {
        applied += change.get() ? 1 : 0;
      }
      assertThat(applied).isEqualTo(Limits.WAITING_CHANGES);
      assertThat(log.submit(tick())).isNotNull();
    }
  }
}
