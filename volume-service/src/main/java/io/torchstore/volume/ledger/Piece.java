package io.torchstore.volume.ledger;

import io.torchstore.protocol.Limits;
import io.torchstore.transport.memory.Spans;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.arena.Extent;
import io.torchstore.volume.ledger.Session.Purpose;
import java.util.List;

/** One writer's bytes on this volume. What changes in it is guarded by the ledger. */
public sealed class Piece permits Copy, FiledPiece {
  private final long sizeBytes;

  /** Negative until the catalog has given it one. */
  private long id;

  /** A piece moves only while nothing holds it. */
  private String gpu;

  private List<Extent> extents;

  boolean sealed;

  /** The catalog no longer has it, so it goes with its last hold. */
  boolean condemned;

  /** Leases, and copies that the volume itself is making. */
  int holds;

  int openEndedHolds;

  Piece(long id, String gpu, long sizeBytes, List<Extent> extents) {
    this.id = id;
    this.gpu = gpu;
    this.sizeBytes = sizeBytes;
    this.extents = extents;
  }

  public long id() {
    return id;
  }

  public String gpu() {
    return gpu;
  }

  public long sizeBytes() {
    return sizeBytes;
  }

  public List<Extent> extents() {
    return extents;
  }

  /** Whether it is read from its file, and so has no extents. */
  public boolean staysOnDisk() {
    return false;
  }

  public Spans bytesIn(Arenas arenas) {
    return arenas.spans(extents);
  }

  long footprint() {
    return isInSlot() ? extents.getFirst().sizeBytes() : Limits.footprint(sizeBytes);
  }

  boolean isInSlot() {
    return extents.size() == 1 && extents.getFirst().sizeBytes() < Limits.PAGE_BYTES;
  }

  void rename(long given) {
    id = given;
  }

  /** Its bytes are there already. */
  void moveTo(String pool, List<Extent> place) {
    gpu = pool;
    extents = place;
  }

  /** Adds a lease, or takes one away. */
  void count(Purpose purpose, int change) {
    holds += change;
    openEndedHolds += purpose == Purpose.OPEN_ENDED_READ ? change : 0;
  }

  /** Whether it is a copy, which the catalog does not count and a writer may evict. */
  boolean yields() {
    return false;
  }

  boolean isIdle() {
    return holds == 0;
  }

  boolean isReadable() {
    return sealed;
  }

  /** Whether it goes with its last hold. */
  boolean isUnwanted() {
    return condemned || !sealed;
  }
}
