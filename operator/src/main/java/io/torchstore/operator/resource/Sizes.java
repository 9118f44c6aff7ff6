package io.torchstore.operator.resource;

import io.fabric8.kubernetes.api.model.Quantity;

/** The check of a size in a spec, and its value. */
public final class Sizes {
  static final String RULE =
      "isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('16Mi'))"
          + " && quantity(string(self)).isLessThan(quantity('1Pi'))";
  static final String MESSAGE =
      "write a size of at least 16Mi and under 1Pi, such as 512Mi or 8Gi (with no B at the end; a"
          + " small m means a thousandth)";

  private Sizes() {}

  public static long bytes(Quantity size) {
    return size.getNumericalAmount().longValue();
  }
}
