package io.torchstore.protocol;

import static org.assertj.core.api.Assertions.assertThat;

import io.grpc.Context;
import io.grpc.Status;
import io.torchstore.wire.ErrorCode;
import java.lang.ref.WeakReference;
import org.junit.jupiter.api.Test;

class RpcTest {
  @Test
  void refusalCrossesWithItsCodeMessageAndPatience() {
    var sent = new StoreException(ErrorCode.STORE_FULL, "no room", StoreException.BRIEFLY);

    StoreException received = Rpc.fromStatus(Rpc.toStatus(sent));

    assertThat(received.code()).isEqualTo(ErrorCode.STORE_FULL);
    assertThat(received.getMessage()).isEqualTo("no room");
    assertThat(received.patience()).isEqualTo(StoreException.BRIEFLY);
  }

  @Test
  void scopeEndsWithItsParentWhichKeepsNoneThatHasEnded() throws Exception {
    Context.CancellableContext parent = Context.ROOT.withCancellation();
    Context.CancellableContext open = parent.call(Rpc::scope);
    WeakReference<Context> ended =
        parent.call(() -> {
          try (var scope = Rpc.scope()) {
            scope.addListener(_ -> {}, Runnable::run);
            return new WeakReference<>(scope);
          }
        });

    System.gc();
    assertThat(ended.get()).isNull();
    assertThat(open.isCancelled()).isFalse();
    parent.close();
    assertThat(open.isCancelled()).isTrue();
  }

  @Test
  void longMessageIsCutToFitInATrailer() {
    var status = Rpc.toStatus(StoreException.invalid("x".repeat(100_000))).getStatus();

    assertThat(status.getDescription()).hasSizeLessThan(2000).endsWith("...");
  }

  @Test
  void failureThatThePeerDidNotWordIsUnavailable() {
    assertThat(Rpc.fromStatus(Status.INTERNAL.asRuntimeException()).code())
        .isEqualTo(ErrorCode.UNAVAILABLE);
  }
}
