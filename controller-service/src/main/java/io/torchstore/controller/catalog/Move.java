package io.torchstore.controller.catalog;

import io.torchstore.controller.placement.Pool;

/** One attempt to copy a piece to a volume that is to keep it. */
public record Move(long id, Piece piece, Pool to) {}
