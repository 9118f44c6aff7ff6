package io.torchstore.service;

import static java.util.Objects.requireNonNull;

import com.google.common.base.Suppliers;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.OptionChecks;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Path;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.core.env.Environment;

/**
 * What every service takes. Its address and ports are Spring's own properties.
 *
 * @param owned for a service that a program starts for itself: it stops when its standard input
 *     closes, and its volumes share half of the host's memory unless told otherwise
 */
@ConfigurationProperties(prefix = ServiceProperties.PREFIX, ignoreUnknownFields = false)
public record ServiceProperties(
    @Nullable String dataDir,
    @Nullable String advertise,
    @DefaultValue("text") String logFormat,
    boolean owned) {
  static final String PREFIX = "torchstore.service";

  private static final Supplier<CompletableFuture<Void>> END_OF_INPUT =
      Suppliers.memoize(() ->
          CompletableFuture.runAsync(
              ServiceProperties::readToEnd, Thread.ofPlatform().daemon().name("owner")::start));

  public ServiceProperties {
    advertise =
        advertise == null ? null : OptionChecks.parsed("advertise", advertise, Addresses::host);
    OptionChecks.that(
        Set.of("text", "json").contains(logFormat), "log-format", "must be text or json");
  }

  /** For what runs before there are beans. */
  public static ServiceProperties of(Environment environment) {
    return Binder.get(environment).bindOrCreate(PREFIX, ServiceProperties.class);
  }

  public Optional<Path> dataFolder() {
    // As from a variable that is not set. It would mean the current folder.
    if ("".equals(dataDir)) {
      throw StoreException.invalid("--data-dir is empty");
    }
    return Optional.ofNullable(dataDir).map(Path::of);
  }

  /** Never completes for a service that has no owner. */
  public CompletableFuture<Void> ownerGone() {
    return owned ? requireNonNull(END_OF_INPUT.get()) : new CompletableFuture<>();
  }

  private static void readToEnd() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException _) {
      // That ends the input too.
    }
  }
}
