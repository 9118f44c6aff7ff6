package io.torchstore.controller.catalog;

import io.torchstore.controller.placement.Pool;

/** One attempt to move a piece, which counts against both volumes meanwhile. */
public record Move(long id, Piece piece, String from, Pool to, long toIncarnation) {}
