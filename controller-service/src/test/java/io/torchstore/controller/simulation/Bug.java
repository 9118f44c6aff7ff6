package io.torchstore.controller.simulation;

import io.torchstore.wire.Checksums;
import io.torchstore.wire.Put;
import io.torchstore.wire.log.LogRecord;
import java.util.BitSet;

/** A defect that can be planted, to show that the simulation's checks can fail. */
enum Bug {
  NONE,
  /** The catalog answers a put that only one volume holds. */
  NO_WAIT_FOR_REPLICAS,
  /** The catalog applies a repeated delete again. */
  DELETE_APPLIES_TWICE,
  /** The catalog takes ranks of different steps for one version. */
  STEPS_MIX,
  /** A snapshot leaves the retry cache out. */
  SNAPSHOT_FORGETS,
  /** A volume reports a durable piece before it is on disk. */
  NO_SYNC,
  /** A volume that reconnects is not told what it should have freed. */
  NO_CATCH_UP,
  /** The catalog takes all lone writers for one. */
  NO_FENCE,
  /** The catalog takes all starts of a run for one. */
  STARTS_MIX,
  /** The leader lets a new rank join a start whose processes have gone. */
  DEAD_START_LIVES_ON,
  /** The catalog takes a lone writer's every put for a rollback. */
  STEPS_GO_BACK,
  /** The catalog takes no put for a rollback. */
  NO_ROLLBACK,
  /** The catalog takes a rollback, and keeps the halves from before it. */
  ROLLBACK_KEEPS_HALVES,
  /** The catalog compares only the low halves of checksums. */
  SHORT_CHECKSUMS,
  /** The catalog believes that a box which a rank left out is still that rank's alone. */
  OMISSIONS_TRUSTED,
  /** The catalog keeps a durable version no longer than a plain one. Every volume has a disk. */
  DURABLE_IS_EVICTED,
  /** A retraction takes all the key's versions along. */
  RETRACT_ERASES,
  /** A volume reports a plain piece as written before it is. */
  WRITTEN_TOO_SOON,
  /** In place of a lost version, readers get the survivor only if it is durable. */
  PLAIN_SURVIVOR_IS_MISSED,
  /** The catalog evicts versions while they are being written. */
  WRITE_BEHIND_STARVES,
  /** A new member heeds the fields of format 2 before the format is raised. */
  HEEDS_TOO_SOON,
  /** A volume that registered in format 1 does not tell of its disk again. */
  RAISE_FORGETS_DISKS;

  /** Plants those that amount to a catalog's misreading of a record. */
  void misread(LogRecord.Builder record) {
    if (record.hasOpen()) {
      Put.Builder put = record.getOpenBuilder().getPutBuilder();
      switch (this) {
        case STEPS_MIX -> put.setStep(0);
        case NO_FENCE, STARTS_MIX -> {
          if (put.hasWriter() == (this == STARTS_MIX)) {
            put.setInstance("any").clearAgeMillis();
          }
        }
        case DEAD_START_LIVES_ON -> put.clearDeadStart();
        case STEPS_GO_BACK ->
            record.getOpenBuilder().setRollback(record.getOpen().getRollback() || !put.hasWriter());
        case NO_ROLLBACK -> record.getOpenBuilder().clearRollback();
        case ROLLBACK_KEEPS_HALVES -> {
          if (record.getOpen().getRollback()) {
            put.clearInstance();
          }
        }
        case DURABLE_IS_EVICTED -> record.getOpenBuilder().clearDurable();
        default -> {}
      }
    } else if (record.hasSeal() && (this == SHORT_CHECKSUMS || this == OMISSIONS_TRUSTED)) {
      record.getSealBuilder().setChecksums(misread(record.getSeal().getChecksums()));
    } else if (record.hasRetract() && this == RETRACT_ERASES) {
      var retract = record.getRetract();
      record.getDeleteBuilder().setRequestId(retract.getRequestId()).addKeys(retract.getKey());
    }
  }

  private Checksums.Builder misread(Checksums sent) {
    Checksums.Builder read = sent.toBuilder().clearValues();
    sent.getValuesList()
        .forEach(value -> read.addValues(this == SHORT_CHECKSUMS ? value.intValue() : value));
    if (this == OMISSIONS_TRUSTED && BitSet.valueOf(sent.getOmitted().toByteArray()).get(1)) {
      read.clear().addValues(0).addValues(0);
    }
    return read;
  }
}
