package io.torchstore.controller.simulation;

import com.google.common.collect.HashMultimap;
import com.google.common.collect.SetMultimap;
import io.torchstore.controller.catalog.VolumeSpec;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/** The part of the model that knows what volumes really did with each piece. */
final class Holdings {
  private final SetMultimap<Long, String> heldBy = HashMultimap.create();
  private final SetMultimap<Long, String> syncedBy = HashMultimap.create();
  private final SetMultimap<Long, String> lostBy = HashMultimap.create();
  private final SetMultimap<Long, String> wipedBy = HashMultimap.create();
  private final Set<Long> freed = new HashSet<>();

  void held(long piece, String volume) {
    heldBy.put(piece, volume);
  }

  void synced(long piece, String volume) {
    syncedBy.put(piece, volume);
  }

  Set<String> holders(long piece, boolean onDisk) {
    return (onDisk ? syncedBy : heldBy).get(piece);
  }

  /** The volume has lost, or the catalog has given up, all but the {@code survivors} on it. */
  void struck(String volume, Set<Long> survivors) {
    heldBy.forEach((piece, holder) -> {
      if (holder.equals(volume) && !survivors.contains(piece)) {
        lostBy.put(piece, volume);
      }
    });
  }

  void wiped(String volume, Set<Long> files) {
    files.forEach(piece -> wipedBy.put(piece, volume));
  }

  /**
   * A drain that leaves too few volumes for the replicas costs one, as the loss of a volume does.
   */
  void drained(long piece, String volume, List<VolumeSpec> others) {
    boolean onDisk = syncedBy.containsKey(piece);
    if (others.stream().filter(each -> !onDisk || each.diskBytes() > 0).count()
        < Leader.REPLICATION) {
      lostBy.put(piece, volume);
      wipedBy.put(piece, volume);
    }
  }

  void freed(long piece) {
    freed.add(piece);
  }

  boolean mayBeLost(long piece) {
    return lostBy.get(piece).size() >= Leader.REPLICATION;
  }

  boolean mayHaveLostItsDisks(long piece) {
    return wipedBy.get(piece).size() >= Leader.REPLICATION;
  }

  /** Whether some volume surely has it, and none has been told to free it. */
  boolean isIntact(long piece) {
    return heldBy.containsKey(piece) && !freed.contains(piece) && !mayBeLost(piece);
  }
}
