package io.torchstore.controller.simulation;

/** A defect that can be planted, to show that the simulation's checks can fail. */
enum Bug {
  NONE,
  /** The catalog answers a put that only one volume holds. */
  NO_WAIT_FOR_REPLICAS,
  /** The catalog applies a repeated delete again. */
  DELETE_APPLIES_TWICE,
  /** The catalog takes ranks of different steps for one version. */
  STEPS_MIX,
  /** A snapshot leaves the receipts out. */
  SNAPSHOT_FORGETS,
  /** A volume reports a durable piece before it is on disk. */
  NO_SYNC,
  /** A volume that reconnects is not told what it should have freed. */
  NO_CATCH_UP
}
