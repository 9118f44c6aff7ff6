package io.torchstore.protocol.layout;

import static io.torchstore.protocol.layout.Layouts.OBJECT;
import static io.torchstore.protocol.layout.Layouts.assertRefused;
import static io.torchstore.protocol.layout.Layouts.floats;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.Test;

class FormTest {
  @Test
  void scalarHasOneElementAndAnEmptyTensorHasNone() {
    assertThat(floats().elements()).isOne();
    assertThat(floats(2, 0, 8).elements()).isZero();
  }

  @Test
  void tensorMayBeExactlyAsLargeAsTheLimit() {
    assertThat(floats(1L << 24, 1L << 24).elements()).isEqualTo(1L << 48);
    assertRefused(() -> floats(1L << 24, (1L << 24) + 1), "above the limit");
  }

  @Test
  void shapeWhoseProductWrapsIsRefused() {
    assertRefused(() -> floats(1L << 32, 1L << 32), "above the limit");
    assertRefused(() -> floats(0, Long.MAX_VALUE, Long.MAX_VALUE), "above the limit");
  }

  @Test
  void negativeSizesAreRefusedEvenWhenTheirProductIsPositive() {
    assertRefused(() -> floats(-2, -2), "negative");
  }

  @Test
  void elementSizeMustBeThatOfSomeDtype() {
    assertRefused(() -> new Form("float32", 0, List.of()), "0 bytes an element");
    assertRefused(() -> new Form("float32", 17, List.of()), "the limit is 16");
    assertRefused(() -> new Form("float32", -1, List.of()), "the limit is 16");
  }

  @Test
  void objectHasNeitherShapeNorElementSize() {
    assertThat(OBJECT.isObject()).isTrue();
    assertRefused(() -> new Form("object", 0, List.of(2L)), "object cannot have shape [2]");
    assertRefused(() -> new Form("object", 1, List.of()), "object cannot have");
  }

  @Test
  void tooManyDimensionsAreRefused() {
    assertRefused(() -> new Form("int8", 1, Collections.nCopies(65, 1L)), "dimensions is 65");
  }
}
