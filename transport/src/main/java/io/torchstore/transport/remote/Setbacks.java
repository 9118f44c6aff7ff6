package io.torchstore.transport.remote;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import java.time.Duration;
import java.util.Objects;

/** What has failed with one holder, and is not tried again for a while. */
public final class Setbacks {
  /** That of one GPU's memory by another, or by itself. Both are UUIDs. */
  public record Mapping(String of, String by) {
    /** By any of this process's. */
    public Mapping(String of) {
      this(of, "");
    }
  }

  private static final Duration LASTS = Duration.ofMinutes(10);

  private final Cache<Object, String> causes =
      CacheBuilder.newBuilder().expireAfterWrite(LASTS).build();

  public void note(Object what, String cause) {
    causes.put(what, cause);
  }

  /** Empty if it may be tried. */
  public String cause(Object what) {
    return Objects.requireNonNullElse(causes.getIfPresent(what), "");
  }
}
