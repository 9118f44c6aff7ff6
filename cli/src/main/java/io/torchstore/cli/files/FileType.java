package io.torchstore.cli.files;

import io.torchstore.client.DType;
import java.util.Arrays;
import java.util.Optional;

/** The dtypes that safetensors and PyTorch both have, by their names in a header. */
enum FileType {
  BOOL(DType.BOOL),
  U8(DType.UINT8),
  U16(new DType("uint16", 2)),
  U32(new DType("uint32", 4)),
  U64(new DType("uint64", 8)),
  I8(DType.INT8),
  I16(DType.INT16),
  I32(DType.INT32),
  I64(DType.INT64),
  /** PyTorch counts pairs along the last dimension, where a header counts numbers. */
  F4(new DType("float4_e2m1fn_x2", 1)),
  F8_E4M3(DType.FLOAT8_E4M3FN),
  F8_E4M3FNUZ(new DType("float8_e4m3fnuz", 1)),
  F8_E5M2(DType.FLOAT8_E5M2),
  F8_E5M2FNUZ(new DType("float8_e5m2fnuz", 1)),
  F8_E8M0(new DType("float8_e8m0fnu", 1)),
  F16(DType.FLOAT16),
  BF16(DType.BFLOAT16),
  F32(DType.FLOAT32),
  F64(DType.FLOAT64),
  C64(new DType("complex64", 8));

  @SuppressWarnings("ImmutableEnumChecker") // A record of a string and a number.
  final DType dtype;

  FileType(DType dtype) {
    this.dtype = dtype;
  }

  static Optional<FileType> named(String name) {
    return Arrays.stream(values()).filter(each -> each.name().equals(name)).findFirst();
  }

  static Optional<FileType> of(DType dtype) {
    return Arrays.stream(values()).filter(each -> each.dtype.equals(dtype)).findFirst();
  }
}
