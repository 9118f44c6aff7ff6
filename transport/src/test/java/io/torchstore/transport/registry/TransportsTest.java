package io.torchstore.transport.registry;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Transport;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.wire.Grant;
import io.torchstore.wire.VolumeInfo;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class TransportsTest {
  private static final VolumeInfo VOLUME = VolumeInfo.getDefaultInstance();
  private static final VolumeInfo OFFER =
      VolumeInfo.newBuilder().setOffer(ByteString.copyFromUtf8("handle")).build();
  private static final Grant ON_HOST = Grant.getDefaultInstance();

  private static List<String> names(String forced, VolumeInfo holder, Grant piece, boolean isNear) {
    return Transports.toTry(Optional.ofNullable(forced), holder, piece, isNear).stream()
        .map(Transport::name)
        .toList();
  }

  @Test
  void nearPieceIsMappedByItsKindOfMemory() {
    assertThat(names(null, VOLUME, ON_HOST, true)).containsExactly("shm", "tcp", "grpc");
    assertThat(names(null, VOLUME, Grant.newBuilder().setGpu("a").build(), true))
        .containsExactly("cuda-ipc", "tcp", "grpc");
  }

  @Test
  void ucxComesFirstOnlyWhereBothEndsHaveRdma() {
    assertThat(names(null, VOLUME, ON_HOST, false)).containsExactly("tcp", "grpc");
    assertThat(names(null, VOLUME.toBuilder().setHasRdma(true).build(), ON_HOST, false).getFirst())
        .isEqualTo(UcxTransport.hasRdma() ? "ucx" : "tcp");
  }

  @Test
  void forcedTransportHasNoFallback() {
    for (String name : Transports.NAMES) {
      assertThat(names(name, VOLUME, ON_HOST, false)).containsExactly(name);
    }
  }

  @Test
  void pieceOnDiskIsSentByItsVolumeWhateverIsForced() {
    Grant onDisk = Grant.newBuilder().setOnDisk(true).build();
    assertThat(names("shm", VOLUME, onDisk, true)).containsExactly("tcp", "grpc");
    assertThat(names("grpc", VOLUME, onDisk, true)).containsExactly("grpc");
  }

  @Test
  void offerIsReadByTcp() {
    assertThat(names(null, OFFER, ON_HOST, false)).containsExactly("tcp");
    assertThatThrownBy(() -> names("grpc", OFFER, ON_HOST, false))
        .hasMessageContaining("direct_rdma");
  }

  @Test
  void pullsIgnoreAForcedMapping() {
    assertThat(Transports.toPullBy(Optional.of("shm"), VOLUME))
        .extracting(Transport::name)
        .containsExactly("tcp", "grpc");
  }

  @Test
  void forcedNameMayBeBlankOrInAnyCase() {
    assertThat(Transports.parse(" ")).isEmpty();
    assertThat(Transports.parse(" CUDA_IPC ")).contains("cuda-ipc");
    assertThatThrownBy(() -> Transports.parse("rdma"))
        .isInstanceOf(StoreException.class)
        .hasMessage("TORCHSTORE_TRANSPORT is \"rdma\", not one of [cuda-ipc, shm, ucx, tcp, grpc]");
  }
}
