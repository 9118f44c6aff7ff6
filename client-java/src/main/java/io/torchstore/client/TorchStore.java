package io.torchstore.client;

import static java.util.Objects.requireNonNull;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.registry.Transports;
import java.lang.foreign.SegmentAllocator;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * A client of one store. It is thread-safe, and worth keeping: it holds on to what it has mapped
 * and connected.
 *
 * {@snippet :
 * try (var store = TorchStore.connect("localhost:7700"); var arena = Arena.ofConfined()) {
 *   store.put("w", Tensor.allocate(arena, DType.BFLOAT16, 4096, 4096));
 *   Tensor columns = Tensor.allocate(arena, DType.FLOAT32, 4096, 1024);
 *   store.get("w", Shard.of(columns, new long[] {0, 1024}, new long[] {4096, 4096}));
 * }
 * }
 *
 * <p>Every call blocks, ends by its timeout, and fails with a {@link TorchStoreException}. When a
 * put returns, its source may be changed. When a get returns, its destination holds one committed
 * version, and is ready on every CUDA stream.
 */
public final class TorchStore implements AutoCloseable {
  private final Connection connection;
  private final Duration timeout;

  private TorchStore(Connection connection, Duration timeout) {
    this.connection = connection;
    this.timeout = timeout;
  }

  /** Connects to the store that {@code TORCHSTORE_ADDRESS} names. */
  public static TorchStore connect() {
    return builder().connect();
  }

  /** Connects to {@code host:port}, or to any of several with commas between them. */
  public static TorchStore connect(String address) {
    return builder().address(address).connect();
  }

  public static Builder builder() {
    return new Builder();
  }

  /**
   * The settings of a client. Those not given come from {@code TORCHSTORE_ADDRESS}, {@code
   * TORCHSTORE_TOKEN} or {@code TORCHSTORE_TOKEN_FILE}, {@code TORCHSTORE_CA} and {@code
   * TORCHSTORE_TRANSPORT}.
   */
  public static final class Builder {
    private String address = environment("TORCHSTORE_ADDRESS");
    private @Nullable String token;
    private @Nullable Path ca;
    private @Nullable Transport transport;
    private String storeName = "torchstore";
    private Duration timeout = Duration.ofMinutes(10);

    private Builder() {}

    private static String environment(String name) {
      return System.getenv().getOrDefault(name, "").strip();
    }

    /** {@code host:port}, or several with commas between them. */
    public Builder address(String address) {
      this.address = address.strip();
      return this;
    }

    public Builder token(String token) {
      this.token = token.strip();
      return this;
    }

    /** Turns TLS on, and trusts the certificates in this PEM file. */
    public Builder ca(Path ca) {
      this.ca = requireNonNull(ca);
      return this;
    }

    private Credentials credentials() {
      try {
        return Credentials.forClient(address, token, ca);
      } catch (StoreException unusable) {
        throw TorchStoreException.invalid(unusable.getMessage());
      }
    }

    /** Forces a transport: a call that cannot use it fails instead of falling back. */
    public Builder transport(Transport transport) {
      this.transport = requireNonNull(transport);
      return this;
    }

    private @Nullable Transport forced() {
      try {
        return transport != null
            ? transport
            : Transports.forced().map(Transport::named).orElse(null);
      } catch (StoreException misspelt) {
        throw TorchStoreException.invalid(misspelt.getMessage());
      }
    }

    /** Each name is a key space of its own. The default is Python's, "torchstore". */
    public Builder storeName(String storeName) {
      this.storeName = Checks.text("the store's name", storeName, Limits.STORE_NAME_BYTES);
      return this;
    }

    /** For each call that is given none. The default is 10 minutes. */
    public Builder timeout(Duration timeout) {
      this.timeout = Checks.positive("the timeout", timeout);
      return this;
    }

    /** Returns once the store has answered. */
    public TorchStore connect() {
      Transport forced = forced();
      var store =
          new TorchStore(new Connection(address, credentials(), storeName, forced), timeout);
      try {
        store.call("connect", null, store.connection.controller::describe);
        return store;
      } catch (TorchStoreException failure) {
        store.close();
        throw failure;
      }
    }
  }

  /** Stores a tensor as the key's newest version, and returns that version's number. */
  public long put(String key, Value value) {
    return put(key, value, PutOptions.DEFAULT);
  }

  /** Stores a tensor, or this rank's shard of one. Returns the version's number. */
  public long put(String key, Value value, PutOptions options) {
    return put(key, Map.of("", value), false, options);
  }

  /** Stores named tensors as one version, and returns its number. */
  public long putStateDict(String key, Map<String, ? extends Value> entries) {
    return putStateDict(key, entries, PutOptions.DEFAULT);
  }

  /**
   * Stores this rank's part of a state dict, and returns the version's number. Entries over the
   * same memory, as tied weights are, move and are stored once.
   */
  public long putStateDict(String key, Map<String, ? extends Value> entries, PutOptions options) {
    return put(key, entries, true, options);
  }

  /**
   * Stores a state dict that is never in this process's memory as a whole, such as a file's, and
   * returns the version's number. If the source throws, nothing is stored.
   */
  public long putStreamed(
      String key, List<Description.Entry> entries, ChunkHandler source, PutOptions options) {
    return call(
        "put " + Checks.quoted(key),
        options.settings.timeout,
        call -> new PutCall(connection, key, options.settings, call).stream(entries, source));
  }

  private long put(
      String key, Map<String, ? extends Value> entries, boolean isStateDict, PutOptions options) {
    return call(
        "put " + Checks.quoted(key),
        options.settings.timeout,
        call -> new PutCall(connection, key, options.settings, call).send(entries, isStateDict));
  }

  /** Fills a tensor or a shard from the key's newest version, and returns that version. */
  public Version get(String key, Value destination) {
    return get(key, destination, GetOptions.DEFAULT);
  }

  /** Fills a tensor, or fetches only the boxes of a shard. Floats are cast to its dtype. */
  public Version get(String key, Value destination, GetOptions options) {
    return get(key, options, get -> get.into(Map.of("", destination), false));
  }

  /** Returns the key's newest tensor, in host memory from an {@code Arena} or the like. */
  public Tensor get(String key, SegmentAllocator allocator) {
    return get(key, allocator, GetOptions.DEFAULT);
  }

  /** Returns the key's tensor, in host memory from an {@code Arena} or the like. */
  public Tensor get(String key, SegmentAllocator allocator, GetOptions options) {
    return requireNonNull(get(key, options, get -> get.anew(allocator, false)).get(""));
  }

  /** Fills named tensors from the key's newest version, and returns that version. */
  public Version getStateDict(String key, Map<String, ? extends Value> destinations) {
    return getStateDict(key, destinations, GetOptions.DEFAULT);
  }

  /**
   * Fills named tensors or shards from one version, and casts floats to each one's dtype. The names
   * must be those of the version's tensors, and a nested one is its keys joined by ".". Names,
   * shapes and dtypes are checked before any byte is written. Python objects are left out.
   */
  public Version getStateDict(
      String key, Map<String, ? extends Value> destinations, GetOptions options) {
    return get(key, options, get -> get.into(destinations, true));
  }

  /** Returns the tensors of the key's newest version, in host memory from the allocator. */
  public Map<String, Tensor> getStateDict(String key, SegmentAllocator allocator) {
    return getStateDict(key, allocator, GetOptions.DEFAULT);
  }

  /**
   * Returns the tensors of one version in the writers' order, in host memory from an {@code Arena}
   * or the like. Tied entries get the same tensor. Python objects are left out.
   */
  public Map<String, Tensor> getStateDict(
      String key, SegmentAllocator allocator, GetOptions options) {
    return get(key, options, get -> get.anew(allocator, true));
  }

  /**
   * Passes every tensor of one version through a few small buffers, and returns that version. It
   * stays whole meanwhile, whatever is put or deleted. Each of several tied entries is passed, and
   * Python objects are left out.
   *
   * @param sinkFor is called once, before the first chunk
   */
  public Version getStreamed(
      String key, Function<Description, ChunkHandler> sinkFor, GetOptions options) {
    return get(key, options, get -> get.stream(sinkFor));
  }

  /** Lists the entries of the key's newest version. */
  public Description describe(String key) {
    return describe(key, GetOptions.DEFAULT);
  }

  /** Lists the entries of the version that a get with these options would read. */
  public Description describe(String key, GetOptions options) {
    return call(
        "describe " + Checks.quoted(key),
        options.timeout,
        call -> new GetCall(connection, key, options, call).describe());
  }

  private <T> T get(String key, GetOptions options, Function<GetCall, T> work) {
    return call(
        "get " + Checks.quoted(key),
        options.timeout,
        call -> work.apply(new GetCall(connection, key, options, call)));
  }

  /**
   * Returns the key's newest version, as soon as there is one above {@code after}. The store pushes
   * it, so nothing polls.
   *
   * @param after the number of the version that the caller has, or 0 for none
   * @param timeout zero to only look
   */
  public Version waitFor(String key, long after, Duration timeout) {
    if (timeout.isNegative()) {
      throw TorchStoreException.invalid("the timeout cannot be " + timeout);
    }
    return call(
        "wait for " + Checks.quoted(key),
        timeout,
        call -> Version.of(connection.controller.waitFor(key, Checks.version(after), call)));
  }

  /** The key's committed versions, oldest first. */
  public List<Version> versions(String key) {
    return call(
        "list the versions of " + Checks.quoted(key),
        null,
        call ->
            connection.controller.versions(key, call).getVersionsList().stream()
                .map(Version::of)
                .toList());
  }

  /** Whether the key has a committed newest version. */
  public boolean exists(String key) {
    return call(
        "look for " + Checks.quoted(key),
        null,
        call -> connection.controller.versions(key, call).getExists());
  }

  /** The keys that exist. A state dict is one key. */
  public List<String> keys() {
    return call("list the keys", null, call -> connection.controller.keys(Optional.empty(), call));
  }

  /** The keys that start with whole components: "v0" finds "v0" and "v0.x", and not "v01". */
  public List<String> keys(String prefix) {
    return call(
        "list the keys", null, call -> connection.controller.keys(Optional.of(prefix), call));
  }

  /** Keeps a version from eviction and from its ttl. */
  public void pin(String key, long version) {
    call(
        "pin " + Checks.quoted(key),
        null,
        call -> connection.controller.pin(key, version, true, call));
  }

  /** Lets a pinned version go as any other would. */
  public void unpin(String key, long version) {
    call(
        "unpin " + Checks.quoted(key),
        null,
        call -> connection.controller.pin(key, version, false, call));
  }

  /** Removes every version of the key, pinned and half-written ones too, if there are any. */
  public void delete(String key) {
    call("delete " + Checks.quoted(key), null, call -> connection.controller.delete(key, call));
  }

  /** What this client has moved so far, for every transport. */
  public Map<Transport, TransportStats> stats() {
    return connection.meter.stats();
  }

  private <T> T call(String what, @Nullable Duration own, Function<Call, T> work) {
    return connection.run(what, Objects.requireNonNullElse(own, timeout), work);
  }

  /** Cancels the calls under way, and lets go of the store's memory. What was put stays. */
  @Override
  public void close() {
    connection.close();
  }
}
