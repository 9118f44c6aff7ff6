package io.torchstore.transport;

import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.remote.Leased;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;

/** A client's end of one transport: moves bytes between a leased piece and tensors. */
public interface Route {
  /**
   * Some of the copies, and the work that makes them. It is given how long the holder may be
   * silent, and nothing touches the tensors once it has returned or thrown.
   */
  record Step(List<Copy> copies, Consumer<Duration> move) {}

  /** As users spell it in TORCHSTORE_TRANSPORT. */
  String name();

  /** Why it would cost this process something, so that it must be forced. Or nothing. */
  default String sideEffect() {
    return "";
  }

  /**
   * Does all but the copy. Steps may run in any order, and at once. This or a step throws
   * TRANSPORT_UNAVAILABLE if another transport should be tried.
   */
  List<Step> prepare(Leased piece, List<Copy> copies, boolean reading);

  /** Where the piece is in this process's host memory, if the route maps it there. */
  default List<StridedCopies.Span> writableSpans(Leased piece) {
    return List.of();
  }
}
