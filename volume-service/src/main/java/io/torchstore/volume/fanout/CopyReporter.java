package io.torchstore.volume.fanout;

import com.google.common.collect.Maps;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.Copy;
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
  private final Batcher changed = new Batcher(this::sendStates);
  private final Batcher wanted = new Batcher(this::sendWants);

  CopyReporter(CopyCache copies, Demand demand, ControllerClient controller) {
    this.demand = demand;
    this.copies = copies;
    this.controller = controller;
  }

  /** Does not block. */
  void report(Copy copy) {
    changed.add(copy.id());
  }

  /** Does not block. It says nothing of the copy, whose pull may be reporting itself just then. */
  void reportWant(long piece) {
    wanted.add(piece);
  }

  private void sendWants(List<Long> ids) {
    send(CopyReport.newBuilder().putAllPartialBytes(Maps.toMap(ids, demand::partialBytes)));
  }

  private void sendStates(List<Long> ids) {
    var report = CopyReport.newBuilder();
    for (long id : ids) {
      switch (copies.state(id)) {
        case ABSENT -> report.addDropped(id);
        case PULLING -> report.addPulling(id);
        case COMPLETE -> report.addComplete(id);
      }
    }
    send(report);
  }

  private void send(CopyReport.Builder report) {
    try {
      controller.reportCopies(report);
    } catch (StoreException _) {
      // Wants come again with the next version, and copies when the volume next reaches the
      // controller.
    }
  }
}
