package io.torchstore.controller.catalog;

import java.util.Comparator;

/** A key within the key space of one store name. */
public record KeyName(String space, String name) implements Comparable<KeyName> {
  private static final Comparator<KeyName> ORDER =
      Comparator.comparing(KeyName::space).thenComparing(KeyName::name);

  @Override
  public int compareTo(KeyName other) {
    return ORDER.compare(this, other);
  }

  @Override
  public String toString() {
    return '"' + name + '"';
  }
}
