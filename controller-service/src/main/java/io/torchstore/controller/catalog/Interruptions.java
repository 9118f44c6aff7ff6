package io.torchstore.controller.catalog;

import io.torchstore.controller.catalog.OpenVersion.Progress;
import io.torchstore.controller.catalog.OpenVersion.Slot;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Predicate;

/** Decides which open versions are dropped by what happens outside their puts. */
record Interruptions(Puts puts, Pieces pieces) {
  void clientGone(String clientId) {
    var writing = new ArrayList<>(puts.inFlightOf(clientId));
    for (OpenVersion version : all()) {
      version
          .unfollowed()
          .filter(slot -> slot.clientId().equals(clientId))
          .forEach(slot -> writing.add(Map.entry(version, slot.put().writer().rank())));
    }
    for (var put : writing) {
      puts.drop(put.getKey(), "rank %d died while writing".formatted(put.getValue()));
    }
  }

  /** Drops those that hold such an offer, of one key or of all. */
  void dropOffered(Optional<KeyName> key, Predicate<Offer> which, String reason) {
    for (OpenVersion version : key.map(puts.open::of).orElseGet(this::all)) {
      if (Piece.anyOffer(version.pieces(), which)) {
        puts.drop(version, reason);
      }
    }
  }

  /** Drops those in which a writer is filling a piece on that volume. */
  void dropWritingOn(String volume, String reason) {
    dropWith(
        slot -> slot.progress() == Progress.WRITING && slot.piece().pool().volume().equals(volume),
        reason);
  }

  void dropLost(String reason) {
    dropWith(slot -> pieces.isLost(slot.piece()), reason);
  }

  private void dropWith(Predicate<Slot> which, String reason) {
    for (OpenVersion version : all()) {
      if (version.slots().stream().anyMatch(which)) {
        puts.drop(version, reason);
      }
    }
  }

  void dropAll(KeyName key) {
    puts.open.of(key).forEach(version -> puts.drop(version, "the key was deleted"));
  }

  /** Drops those that no writer has touched since then. */
  void dropIdleSince(long millis) {
    while (idleSinceMillis() <= millis) {
      puts.drop(puts.open.leftLongest().orElseThrow(), "its other ranks did not put in time");
    }
  }

  long idleSinceMillis() {
    return puts.open.leftLongest().map(version -> version.touchedMillis).orElse(Version.NEVER);
  }

  private List<OpenVersion> all() {
    return List.copyOf(puts.open.all());
  }
}
