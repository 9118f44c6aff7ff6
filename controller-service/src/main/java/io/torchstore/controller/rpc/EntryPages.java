package io.torchstore.controller.rpc;

import com.google.common.cache.CacheBuilder;
import com.google.common.cache.CacheLoader;
import com.google.common.cache.LoadingCache;
import com.google.common.collect.ArrayListMultimap;
import com.google.common.collect.Iterables;
import com.google.common.collect.Multimap;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Version;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.plan.Contents;
import io.torchstore.wire.EntryInfo;
import io.torchstore.wire.Inspection;
import java.util.List;

/** Lists a version's entries, and where their boxes lie. It needs no lock on the catalog. */
final class EntryPages {
  /** A page ends with the entry that takes it past this. */
  private static final int PARTS = 20_000;

  private record Located(long piece, Layout.Place place) {}

  /** The pages of one version come one after another. */
  private final LoadingCache<List<Layout>, Contents> contents =
      CacheBuilder.newBuilder().maximumSize(1).softValues().build(CacheLoader.from(Contents::new));

  void fill(Inspection.Builder page, Version version, int first, int most) {
    Contents all = contents.getUnchecked(version.pieces().stream().map(Piece::layout).toList());
    page.setIsStateDict(all.isStateDict()).setEntryCount(all.forms().size());
    Multimap<Contents.Home, Located> places = placesOf(version);
    int parts = 0;
    for (var named : Iterables.limit(Iterables.skip(all.forms().entrySet(), first), most)) {
      EntryInfo.Builder entry =
          page.addEntriesBuilder()
              .setName(named.getKey())
              .setDtype(named.getValue().dtype())
              .addAllShape(named.getValue().shape());
      if (!named.getValue().isObject()) {
        all.slotsOf(named.getKey())
            .forEach(
                slot -> places.get(slot.home()).forEach(at -> addPart(entry, at, slot.index())));
      }
      parts += entry.getPartsCount();
      if (parts >= PARTS) {
        return;
      }
    }
  }

  private static Multimap<Contents.Home, Located> placesOf(Version version) {
    Multimap<Contents.Home, Located> places = ArrayListMultimap.create();
    for (Piece piece : version.pieces()) {
      for (Layout.Place place : piece.layout().places(piece.skipped())) {
        places.put(
            new Contents.Home(piece.layout().schema().id(), place.form()),
            new Located(piece.id(), place));
      }
    }
    return places;
  }

  private static void addPart(EntryInfo.Builder entry, Located at, int slot) {
    entry
        .addPartsBuilder()
        .setPiece(at.piece)
        .setPieceOffset(at.place.offset() + slot * at.place.strideBytes())
        .addAllOffsets(at.place.box().offsets())
        .addAllSizes(at.place.box().sizes());
  }
}
