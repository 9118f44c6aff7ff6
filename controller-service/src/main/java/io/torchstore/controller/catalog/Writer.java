package io.torchstore.controller.catalog;

/** One rank of one run of a writer group. */
public record Writer(String run, int rank, int size) {
  public static final Writer LONE = new Writer("", 0, 1);
}
