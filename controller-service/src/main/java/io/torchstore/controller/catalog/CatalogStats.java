package io.torchstore.controller.catalog;

import java.util.Map;

/** How much the catalog holds, and how many versions it has let go since the store began. */
public record CatalogStats(
    int keys,
    int versions,
    int openVersions,
    int volumesPresent,
    int volumesAway,
    int piecesShort,
    int piecesLost,
    Map<Removal, Long> removals) {

  /** Why a committed version went. */
  public enum Removal {
    /** Its key has enough newer ones. */
    RETENTION,
    /** A put, a repair or a drain needed its memory. */
    SPACE,
    TTL,
    DELETED,
    /** Its writer ended the offer, made the next one or died. */
    RETRACTED
  }
}
