package io.torchstore.controller.catalog;

/** A key within the key space of one store name. */
public record KeyName(String space, String name) implements Comparable<KeyName> {
  @Override
  public int compareTo(KeyName other) {
    return space.equals(other.space) ? name.compareTo(other.name) : space.compareTo(other.space);
  }

  @Override
  public String toString() {
    return '"' + name + '"';
  }
}
