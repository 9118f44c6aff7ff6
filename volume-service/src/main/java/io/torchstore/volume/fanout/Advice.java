package io.torchstore.volume.fanout;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.Objects.requireNonNull;

import com.google.common.collect.Maps;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.Copy;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.CopyAdvice;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** The controller's word on where to pull some pieces from. */
final class Advice {
  private final Map<Long, CopyAdvice.Sources> byPiece;
  private final Map<String, VolumeInfo> volumes;
  private final Set<Long> gone;

  Advice(CopyAdvice advice) {
    byPiece = Maps.uniqueIndex(advice.getSourcesList(), CopyAdvice.Sources::getPiece);
    volumes = Maps.uniqueIndex(advice.getVolumesList(), volume -> volume.getRef().getId());
    gone = Set.copyOf(advice.getGoneList());
  }

  /** Equal for pieces whose bytes have the same order. */
  String order(Copy copy) {
    return byPiece
        .getOrDefault(copy.id(), CopyAdvice.Sources.getDefaultInstance())
        .getOrder()
        .toString(ISO_8859_1);
  }

  /** Best first. Empty for an offered piece, and when the controller did not answer. */
  List<VolumeInfo> sources(Copy copy) {
    if (gone.contains(copy.id())) {
      throw Ledger.evicted();
    }
    CopyAdvice.Sources sources = byPiece.get(copy.id());
    if (sources == null) {
      return List.of();
    }
    if (sources.getSizeBytes() != copy.sizeBytes()) {
      throw StoreException.invalid(
          "piece %d has %d bytes, not %d"
              .formatted(copy.id(), sources.getSizeBytes(), copy.sizeBytes()));
    }
    if (sources.getVolumesCount() == 0) {
      throw new StoreException(
          ErrorCode.VERSION_LOST,
          "part of the version was lost when a volume restarted. Put it again.");
    }
    return sources.getVolumesList().stream().map(id -> requireNonNull(volumes.get(id))).toList();
  }
}
