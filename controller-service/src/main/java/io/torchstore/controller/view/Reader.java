package io.torchstore.controller.view;

import static com.google.common.base.Strings.emptyToNull;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.ReaderInfo;
import io.torchstore.wire.ReaderStatus;
import io.torchstore.wire.SyncTimes;
import java.util.HexFormat;
import org.jspecify.annotations.Nullable;

/** A subscriber, or ranks that subscribe together. */
public record Reader(
    @Schema(description = "Its label in the metrics") String id,
    String key,
    String storeName,
    String process,
    @Schema(description = "Null while it holds none", nullable = true) @Nullable Long version,
    @Schema(nullable = true) @Nullable Long step,
    @Schema(description = "The newest version's step less its own", nullable = true)
        @Nullable Long lagSteps,
    @Schema(description = "For how long it has lacked a version") double lagSeconds,
    Sync lastSync,
    @Schema(description = "Why its last sync failed", nullable = true) @Nullable String error) {

  /** controller.proto describes the phases. */
  public record Sync(
      double planSeconds,
      double fetchSeconds,
      double waitSeconds,
      double copySeconds,
      double engineSeconds) {}

  public static String label(long id) {
    return HexFormat.of().toHexDigits(id, 12);
  }

  public static Reader of(ReaderInfo info) {
    ReaderStatus status = info.getStatus();
    SyncTimes times = status.getLastSync();
    return new Reader(
        label(status.getId()),
        status.getKey().getName(),
        status.getKey().getSpace(),
        status.getProcess(),
        status.getVersion() == 0 ? null : status.getVersion(),
        status.hasStep() ? status.getStep() : null,
        info.hasLagSteps() ? info.getLagSteps() : null,
        info.getLagMillis() / 1e3,
        new Sync(
            times.getPlanMicros() / 1e6,
            times.getFetchMicros() / 1e6,
            times.getWaitMicros() / 1e6,
            times.getCopyMicros() / 1e6,
            times.getEngineMicros() / 1e6),
        emptyToNull(status.getError()));
  }
}
