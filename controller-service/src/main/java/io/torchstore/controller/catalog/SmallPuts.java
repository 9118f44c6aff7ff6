package io.torchstore.controller.catalog;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Layout;
import java.util.BitSet;

/** Commits, in one command, the puts whose bytes came to a volume first. */
record SmallPuts(Blobs blobs, Volumes volumes, Pieces pieces, Puts puts, RetryCache retryCache) {
  Outcome store(Command.Store command, long nowMillis) {
    Outcome.Stored last = retryCache.sessions.get(command.session());
    if (last != null && last.number() >= command.number()) {
      // An earlier one has been answered, and this late copy of it is to keep nothing.
      return last.number() == command.number()
          ? last
          : new Outcome.Stored(command.number(), 0, 0, 0);
    }
    long firstVersion = puts.lastNumber + 1;
    long firstPiece = pieces.lastId + 1;
    int count = 0;
    if (volumes.isRegistered(command.volume(), command.incarnation())
        && volumes.isUp(command.volume())
        && volumes.spec(command.volume()).memoryBytes().containsKey("")
        && pieces.wanted(1) == 1) {
      var pool = new Pool(command.volume(), "");
      while (count < command.values().size() && put(command.values().get(count), pool, nowMillis)) {
        count++;
      }
    }
    var stored = new Outcome.Stored(command.number(), count, firstVersion, firstPiece);
    retryCache.sessions.putLast(command.session(), stored);
    return stored;
  }

  /** The writer of one that is declined opens it by itself, and then learns why, or waits. */
  private boolean put(Command.Store.Held value, Pool pool, long nowMillis) {
    Command.Open open = value.open();
    try {
      open.blobs().forEach(blobs::addWhole);
      Layout layout = blobs.layout(open.layout());
      Layout.Size size = layout.size(new BitSet(0), open.objectBytes());
      if (size.pieceBytes() == value.sizeBytes()
          && Piece.footprint(size, puts.packs(open)) <= volumes.freeBytes(pool)) {
        puts.commitAlone(open, layout, size, pool, nowMillis);
        return true;
      }
      return false;
    } catch (StoreException _) {
      return false;
    }
  }
}
