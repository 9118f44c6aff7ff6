package io.torchstore.client;

/** What this process holds of a stored tensor: all of it, or a shard. */
public sealed interface Value permits Tensor, Shard {
  DType dtype();

  /** The shape of the stored tensor, over all its shards. */
  long[] globalShape();
}
