package io.torchstore.controller.catalog;

/** Told of changes while a command is applied. It must not block, nor change the catalog. */
public interface Changes {
  /** The key has a new newest version. */
  void published(Version version);

  /** Items of that batch of a queue can be taken again. */
  default void returned(Version batch) {}

  /** The volume is to free a piece. Orders are numbered from 1 for each volume. */
  void ordered(String volume, long order, long piece);

  /** The move's target is to pull its piece, and to keep it. */
  void moving(Move move);

  /** The catalog no longer has the piece, so its copies are to go too. */
  void freed(long piece);

  /** The put has succeeded or failed. */
  void ended(String putId);

  /** A put that was told to be patient may now succeed. */
  void madeWay();
}
