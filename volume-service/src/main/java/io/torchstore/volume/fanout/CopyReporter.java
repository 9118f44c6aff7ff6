package io.torchstore.volume.fanout;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.Copies;
import io.torchstore.volume.ledger.Copy;
import io.torchstore.volume.membership.ControllerLink;
import io.torchstore.wire.internal.CopyReport;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/**
 * Keeps the controller's list of this volume's copies up to date, one call at a time. It owns the
 * ids of those that have changed, and reports what they are when the call is made.
 */
final class CopyReporter {
  private static final int BATCH = 4096;

  private final Copies copies;
  private final ControllerLink controller;
  private final Set<Long> changed = new LinkedHashSet<>();
  private boolean reporting;

  CopyReporter(Copies copies, ControllerLink controller) {
    this.copies = copies;
    this.controller = controller;
  }

  /** Does not block. */
  synchronized void report(Copy copy) {
    changed.add(copy.id());
    if (!reporting) {
      reporting = true;
      Thread.startVirtualThread(this::send);
    }
  }

  private void send() {
    for (List<Long> ids = nextBatch(); !ids.isEmpty(); ids = nextBatch()) {
      var report = CopyReport.newBuilder();
      for (long id : ids) {
        switch (copies.state(id)) {
          case ABSENT -> report.addDropped(id);
          case PULLING -> report.addPulling(id);
          case COMPLETE -> report.addComplete(id);
        }
      }
      try {
        controller.reportCopies(report);
      } catch (StoreException _) {
        // All are reported again when the volume next reaches the controller.
      }
    }
  }

  private synchronized List<Long> nextBatch() {
    List<Long> ids = changed.stream().limit(BATCH).toList();
    ids.forEach(changed::remove);
    reporting = !ids.isEmpty();
    return ids;
  }
}
