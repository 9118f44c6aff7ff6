package io.torchstore.controller.raft;

import io.torchstore.controller.catalog.Changes;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Version;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.slf4j.LoggerFactory;

/** Holds what a command announces until it has been applied whole: a freed piece cannot return. */
final class HeldChanges implements Changes {
  private final List<Consumer<Changes>> held = new ArrayList<>();

  void tell(Changes listener) {
    for (Consumer<Changes> change : held) {
      try {
        change.accept(listener);
      } catch (RuntimeException failure) {
        // It is this member's alone, and must not set its catalog apart from the others'.
        LoggerFactory.getLogger(HeldChanges.class).error("A change was not passed on.", failure);
      }
    }
    discard();
  }

  void discard() {
    held.clear();
  }

  @Override
  public void published(Version version) {
    held.add(to -> to.published(version));
  }

  @Override
  public void returned(Version batch) {
    held.add(to -> to.returned(batch));
  }

  @Override
  public void ordered(String volume, long order, long piece) {
    held.add(to -> to.ordered(volume, order, piece));
  }

  @Override
  public void moving(Move move) {
    held.add(to -> to.moving(move));
  }

  @Override
  public void freed(long piece) {
    held.add(to -> to.freed(piece));
  }

  @Override
  public void ended(String putId) {
    held.add(to -> to.ended(putId));
  }

  @Override
  public void madeWay() {
    held.add(Changes::madeWay);
  }
}
