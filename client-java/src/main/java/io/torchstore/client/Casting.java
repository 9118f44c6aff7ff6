package io.torchstore.client;

import io.torchstore.client.Holdings.Held;
import io.torchstore.protocol.plan.Element;
import java.util.Map;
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

  /** Scalars, and the scales of quantized entries, keep their dtype. */
  Element stored(String name, Held held, Map<String, Held> all) {
    return transfer == null
            || !held.element().isCastable()
            || held.shape().isEmpty()
            || keep.matches(name)
            || isScale(name, all)
        ? held.element()
        : transfer;
  }

  private static boolean isScale(String name, Map<String, Held> all) {
    int end = name.lastIndexOf("_scale");
    Held scaled = end < 0 ? null : all.get(name.substring(0, end));
    return scaled != null && !scaled.element().isCastable();
  }
}
