package io.torchstore.client;

import io.torchstore.protocol.plan.Element;
import org.jspecify.annotations.Nullable;

/** Which entries are stored in another dtype. */
record Casting(@Nullable Element transfer, NamePatterns keep) {
  static final Casting NONE = new Casting(null, NamePatterns.NONE);

  static Casting to(DType dtype, String[] keep) {
    if (!dtype.element().isCastable()) {
      throw TorchStoreException.invalid(
          "the transfer dtype must be float16, bfloat16, float32 or float64, not " + dtype);
    }
    return new Casting(dtype.element(), NamePatterns.of(keep));
  }

  Element stored(String name, Element held) {
    return transfer == null || !held.isCastable() || keep.matches(name) ? held : transfer;
  }
}
