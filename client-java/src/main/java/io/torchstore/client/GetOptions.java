package io.torchstore.client;

import java.time.Duration;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** How to get. It is immutable: start from {@link #DEFAULT}, and each method gives a new one. */
public final class GetOptions {
  /** The newest version, and all of its tensors. */
  public static final GetOptions DEFAULT = new GetOptions(OptionalLong.empty(), false, 0, null);

  final OptionalLong version;
  final boolean subset;
  final long stream;
  final @Nullable Duration timeout;

  private GetOptions(
      OptionalLong version, boolean subset, long stream, @Nullable Duration timeout) {
    this.version = version;
    this.subset = subset;
    this.stream = stream;
    this.timeout = timeout;
  }

  /** Reads that version, or fails. */
  public GetOptions withVersion(long number) {
    return new GetOptions(OptionalLong.of(Checks.version(number)), subset, stream, timeout);
  }

  /** Lets a destination name only some of a state dict's tensors. No others are fetched. */
  public GetOptions withSubset() {
    return new GetOptions(version, true, stream, timeout);
  }

  /**
   * Fills device tensors after the work that is queued on this {@code CUstream} or {@code
   * cudaStream_t}, which is of their GPU's primary context. The default is CUDA's default stream.
   */
  public GetOptions withCudaStream(long stream) {
    return new GetOptions(version, subset, stream, timeout);
  }

  /** Takes the place of the client's timeout. */
  public GetOptions withTimeout(Duration timeout) {
    return new GetOptions(version, subset, stream, Checks.positive("the timeout", timeout));
  }
}
