package io.torchstore.volume.fanout;

import com.google.common.base.Enums;
import io.torchstore.protocol.StoreException;
import java.util.Locale;

/** What TORCHSTORE_DELTAS says. */
public enum DeltaMode {
  AUTO,
  ALWAYS,
  NEVER;

  public static DeltaMode ofEnvironment() {
    String value = System.getenv().getOrDefault("TORCHSTORE_DELTAS", "").strip();
    return Enums.getIfPresent(
            DeltaMode.class, value.isEmpty() ? "AUTO" : value.toUpperCase(Locale.ROOT))
        .toJavaUtil()
        .orElseThrow(
            () -> StoreException.invalid("TORCHSTORE_DELTAS must be always, never or auto"));
  }
}
