package io.torchstore.volume.fanout;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.membership.Batcher;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.internal.CopyReport;
import java.util.List;

/**
 * Keeps the controller's list of this volume's copies, and of its readers' wants, up to date. It
 * reports what those that have changed are when the call is made.
 */
final class CopyReporter {
  private final CopyCache copies;
  private final Demand demand;
  private final ControllerClient controller;
  private final Batcher changed = new Batcher(this::send);

  CopyReporter(CopyCache copies, Demand demand, ControllerClient controller) {
    this.demand = demand;
    this.copies = copies;
    this.controller = controller;
  }

  /** Does not block. */
  void report(long piece) {
    changed.add(piece);
  }

  private void send(List<Long> ids) {
    var report = CopyReport.newBuilder();
    for (long id : ids) {
      report.putPartialBytes(id, demand.partialBytes(id));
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
