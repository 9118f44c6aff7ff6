package io.torchstore.volume.fanout;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.Copy;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.membership.Batcher;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.internal.CopyReport;
import java.util.List;

/**
 * Keeps the controller's list of this volume's copies up to date. It reports what those that have
 * changed are when the call is made.
 */
final class CopyReporter {
  private final CopyCache copies;
  private final ControllerClient controller;
  private final Batcher changed = new Batcher(this::send);

  CopyReporter(CopyCache copies, ControllerClient controller) {
    this.copies = copies;
    this.controller = controller;
  }

  /** Does not block. */
  void report(Copy copy) {
    changed.add(copy.id());
  }

  private void send(List<Long> ids) {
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
