package io.torchstore.protocol.plan;

import io.torchstore.protocol.layout.Form;

/** A dtype, by PyTorch's name. Its size is a power of two. */
public record Element(String dtype, int sizeBytes) {
  /** The dtypes that are cast into each other, with their numbers in copy_table.cu. */
  public enum Floating {
    NONE(0),
    FLOAT16(1),
    BFLOAT16(2),
    FLOAT32(3),
    FLOAT64(4);

    public final int kind;

    Floating(int kind) {
      this.kind = kind;
    }
  }

  public static Element of(Form form) {
    return new Element(form.dtype(), form.elementBytes());
  }

  public Floating floating() {
    return switch (dtype) {
      case "float16" -> sized(Floating.FLOAT16, 2);
      case "bfloat16" -> sized(Floating.BFLOAT16, 2);
      case "float32" -> sized(Floating.FLOAT32, 4);
      case "float64" -> sized(Floating.FLOAT64, 8);
      default -> Floating.NONE;
    };
  }

  private Floating sized(Floating floating, int expectedBytes) {
    return sizeBytes == expectedBytes ? floating : Floating.NONE;
  }

  public boolean isCastable() {
    return floating() != Floating.NONE;
  }
}
