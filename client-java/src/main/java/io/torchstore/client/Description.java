package io.torchstore.client;

import io.torchstore.protocol.layout.Form;
import java.util.List;
import java.util.Optional;

/**
 * What a version holds.
 *
 * @param entries in the writers' order. A value that is no state dict has one, with an empty name.
 * @param attachment from {@link PutOptions#withAttachment}, or empty
 */
public record Description(
    Version version, boolean isStateDict, List<Entry> entries, String attachment) {
  /**
   * One tensor, or a Python object, which Java never loads.
   *
   * @param name the keys on its path through a nested state dict, joined by "."
   * @param dtype nothing for a Python object
   * @param shape over all its shards
   */
  public record Entry(String name, Optional<DType> dtype, List<Long> shape) {
    public Entry {
      shape = List.copyOf(shape);
    }

    Form tensorForm() {
      DType type =
          dtype.orElseThrow(
              () -> TorchStoreException.invalid(Checks.label(name) + " has no dtype"));
      return new Form(type.name(), type.sizeBytes(), shape);
    }

    static Entry of(String name, Form form) {
      return new Entry(
          name,
          form.isObject()
              ? Optional.empty()
              : Optional.of(new DType(form.dtype(), form.elementBytes())),
          form.shape());
    }
  }

  public Description {
    entries = List.copyOf(entries);
  }
}
