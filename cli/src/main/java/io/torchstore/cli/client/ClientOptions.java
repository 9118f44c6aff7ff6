package io.torchstore.cli.client;

import io.torchstore.cli.options.Values;
import io.torchstore.client.TorchStore;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import java.time.Duration;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** What every client command takes. The token is no option, which other users could see. */
public final class ClientOptions {
  private static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(30);

  @Option(
      names = "--address",
      paramLabel = "HOST:PORT",
      converter = Values.AddressList.class,
      description =
          "The store; several with commas between them. Default: TORCHSTORE_ADDRESS, or else"
              + " localhost:7700. A token is read from TORCHSTORE_TOKEN.")
  private @Nullable String address;

  @Option(
      names = "--store-name",
      paramLabel = "NAME",
      description = "The key space. Default: ${DEFAULT-VALUE}.")
  private String storeName = "torchstore";

  @Option(
      names = "--timeout",
      paramLabel = "TIME",
      converter = Values.Time.class,
      description =
          "For each call on the store, such as 10s or 2h. Default: 30s, and none for a model's"
              + " bytes.")
  private @Nullable Duration timeout;

  @Option(names = "--json", description = "Prints JSON.")
  boolean json;

  /** One or more of {@code host:port}, with commas between them, and any scheme that was typed. */
  public String address() {
    if (address != null) {
      return address;
    }
    String named = System.getenv().getOrDefault("TORCHSTORE_ADDRESS", "");
    try {
      String typed = named.isBlank() ? "localhost:" + Addresses.DEFAULT_PORT : named.strip();
      Addresses.parse(typed);
      return typed;
    } catch (StoreException malformed) {
      throw Failure.badInput("TORCHSTORE_ADDRESS: %s", malformed.getMessage());
    }
  }

  public String storeName() {
    return storeName;
  }

  public Duration timeout() {
    return Objects.requireNonNullElse(timeout, DEFAULT_TIMEOUT);
  }

  /** For a call whose work grows with a model. A silent volume still ends it. */
  public Duration transferTimeout() {
    return Objects.requireNonNullElse(timeout, Duration.ofDays(365));
  }

  public TorchStore.Builder client() {
    return TorchStore.builder().address(address()).storeName(storeName).timeout(timeout());
  }

  public TorchStore connect() {
    return client().connect();
  }
}
