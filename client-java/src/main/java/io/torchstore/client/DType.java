package io.torchstore.client;

import io.torchstore.protocol.plan.Element;
import java.util.regex.Pattern;

/**
 * The type of a tensor's elements. Float16, bfloat16, float32 and float64 are cast into each other.
 * Any other passes through as it is, with or without a constant here: {@code new DType("uint16",
 * 2)}.
 *
 * @param name PyTorch's, without "torch."
 * @param sizeBytes PyTorch's {@code itemsize}: 1, 2, 4, 8 or 16
 */
public record DType(String name, int sizeBytes) {
  private static final Pattern NAME = Pattern.compile("(?!object$)[a-z][a-z0-9_]{0,63}");

  public static final DType BOOL = new DType("bool", 1);
  public static final DType UINT8 = new DType("uint8", 1);
  public static final DType INT8 = new DType("int8", 1);
  public static final DType INT16 = new DType("int16", 2);
  public static final DType INT32 = new DType("int32", 4);
  public static final DType INT64 = new DType("int64", 8);
  public static final DType FLOAT8_E4M3FN = new DType("float8_e4m3fn", 1);
  public static final DType FLOAT8_E5M2 = new DType("float8_e5m2", 1);
  public static final DType FLOAT16 = new DType("float16", 2);
  public static final DType BFLOAT16 = new DType("bfloat16", 2);
  public static final DType FLOAT32 = new DType("float32", 4);
  public static final DType FLOAT64 = new DType("float64", 8);

  public DType {
    if (!NAME.matcher(name).matches() || !isSizeOf(name, sizeBytes)) {
      throw TorchStoreException.invalid(
          "PyTorch has no dtype %s of %d bytes".formatted(Checks.quoted(name), sizeBytes));
    }
  }

  private static boolean isSizeOf(String name, int sizeBytes) {
    return switch (name) {
      case "bool", "uint8", "int8" -> sizeBytes == 1;
      case "int16", "uint16", "float16", "bfloat16" -> sizeBytes == 2;
      case "int32", "uint32", "float32", "complex32" -> sizeBytes == 4;
      case "int64", "uint64", "float64", "complex64" -> sizeBytes == 8;
      case "complex128" -> sizeBytes == 16;
      // These are aliases, which PyTorch never gives as a dtype's name.
      case "half", "float", "double", "short", "int", "long" -> false;
      default -> Integer.bitCount(sizeBytes) == 1 && sizeBytes > 0 && sizeBytes <= 16;
    };
  }

  Element element() {
    return new Element(name, sizeBytes);
  }

  @Override
  public String toString() {
    return name;
  }
}
