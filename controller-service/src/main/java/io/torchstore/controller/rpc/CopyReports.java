package io.torchstore.controller.rpc;

import com.google.common.hash.Hasher;
import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.internal.CopyAdvice;
import io.torchstore.wire.internal.CopyReport;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.TreeSet;

/** Answers Membership.ReportCopies. */
final class CopyReports {
  private CopyReports() {}

  /** Runs inside a read of the catalog, so that no piece is listed after it was freed. */
  static CopyAdvice take(Catalog catalog, CopyDirectory copies, CopyReport report) {
    String volume = report.getVolume().getId();
    if (!catalog.isPresent(volume, report.getVolume().getIncarnation())) {
      throw new StoreException(
          ErrorCode.UNAVAILABLE, "the controller has lost touch with volume " + volume);
    }
    var advice = CopyAdvice.newBuilder();
    report.getPartialBytesMap().forEach((piece, bytes) -> copies.relays.note(volume, piece, bytes));
    report.getDroppedList().forEach(piece -> copies.drop(piece, volume));
    report.getDroppedList().stream().filter(catalog::isFreed).forEach(advice::addGone);
    for (long id : report.getCompleteList()) {
      copyable(catalog, id, advice).ifPresent(_ -> copies.add(id, volume, true));
    }
    var named = new TreeSet<String>();
    for (long id : report.getPullingList()) {
      copyable(catalog, id, advice)
          .ifPresent(piece -> {
            copies.add(id, volume, false);
            List<String> origins =
                catalog.homesOf(piece).stream()
                    .map(Pool::volume)
                    .sorted(Comparator.comparing(catalog::isAway))
                    .toList();
            List<String> sources =
                copies.sources(id, piece.size().pieceBytes(), volume, origins).stream()
                    .filter(catalog::hasVolume)
                    .toList();
            named.addAll(sources);
            advice
                .addSourcesBuilder()
                .setPiece(id)
                .setSizeBytes(piece.size().pieceBytes())
                .setOrder(orderOf(piece))
                .addAllVolumes(sources);
          });
    }
    named.forEach(id -> advice.addVolumes(Replies.volume(catalog, id)));
    return advice.build();
  }

  private static ByteString orderOf(Piece piece) {
    Hasher order = Hashing.sha256().newHasher().putBytes(piece.layout().id().hash().toByteArray());
    return ByteString.copyFrom(order.putBytes(piece.skipped().toByteArray()).hash().asBytes());
  }

  private static Optional<Piece> copyable(Catalog catalog, long id, CopyAdvice.Builder advice) {
    if (catalog.isFreed(id)) {
      advice.addGone(id);
    }
    return catalog.piece(id).filter(piece -> piece.offer().isEmpty());
  }
}
