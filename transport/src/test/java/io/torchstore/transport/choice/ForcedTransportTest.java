package io.torchstore.transport.choice;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.torchstore.protocol.StoreException;
import org.junit.jupiter.api.Test;

class ForcedTransportTest {
  @Test
  void blankForcesNothing() {
    assertThat(ForcedTransport.parse(" ")).isEmpty();
  }

  @Test
  void caseAndUnderscoresDoNotMatter() {
    assertThat(ForcedTransport.parse(" CUDA_IPC ")).contains("cuda-ipc");
  }

  @Test
  void unknownNameIsRefusedWithTheChoices() {
    assertThatThrownBy(() -> ForcedTransport.parse("rdma"))
        .isInstanceOf(StoreException.class)
        .hasMessage("TORCHSTORE_TRANSPORT is \"rdma\", not one of [cuda-ipc, shm, ucx, tcp, grpc]");
  }
}
