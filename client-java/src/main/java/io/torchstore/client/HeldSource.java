package io.torchstore.client;

import static io.torchstore.client.TorchStoreException.invalid;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Planner;
import io.torchstore.wire.ErrorCode;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** The caller's tensors, which must stay as they were when this was made. */
final class HeldSource implements Source {
  private final Holdings holdings;
  private final Planner planner;
  private final List<Copy> whole;
  private final SourceGuard guard;

  HeldSource(Holdings holdings, Outgoing outgoing, Connection connection) {
    this.holdings = holdings;
    planner = outgoing.planner();
    whole = planner.copies(0, List.of());
    guard = reading(() -> new SourceGuard(whole, connection.copier));
  }

  @Override
  public void fill(List<Integer> skipped, Optional<RankChecksums> checksums, Consumer<Load> move) {
    Optional<Block> changed =
        reading(() -> {
          List<Copy> copies = skipped.isEmpty() ? whole : planner.copies(0, skipped);
          move.accept(new Load(copies, Optional.empty()));
          checksums.ifPresent(own -> own.add(own.wantedOf(planner)));
          return guard.changed();
        });
    if (changed.isPresent()) {
      throw new StoreException(
          ErrorCode.PUT_ABORTED,
          Checks.label(holdings.nameOf(changed.get()))
              + " changed during the put, so nothing is stored. Write to it only once the put"
              + " has returned.");
    }
  }

  private <T> T reading(Supplier<T> work) {
    try {
      return work.get();
    } catch (IllegalStateException closed) {
      if (whole.stream().allMatch(copy -> copy.block().bytes().scope().isAlive())) {
        throw closed;
      }
      throw invalid("a tensor's arena was closed during the put");
    }
  }
}
