package io.torchstore.transport.choice;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.protobuf.ByteString;
import io.torchstore.transport.remote.Carrier;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.wire.VolumeInfo;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

class CarriersTest {
  private static final VolumeInfo VOLUME = VolumeInfo.getDefaultInstance();
  private static final VolumeInfo OFFER =
      VolumeInfo.newBuilder().setOffer(ByteString.copyFromUtf8("handle")).build();

  @AutoClose private final Carriers carriers = new Carriers();

  private List<String> names(String forced, VolumeInfo holder) {
    return carriers.toTry(Optional.ofNullable(forced), holder).stream().map(Carrier::name).toList();
  }

  @Test
  void ucxComesFirstOnlyWhereBothEndsHaveRdma() {
    assertThat(names(null, VOLUME)).containsExactly("tcp", "grpc");
    assertThat(names(null, VOLUME.toBuilder().setHasRdma(true).build()).getFirst())
        .isEqualTo(UcxTransport.hasRdma() ? "ucx" : "tcp");
  }

  @Test
  void forcedTransportHasNoFallback() {
    assertThat(names("grpc", VOLUME)).containsExactly("grpc");
    assertThat(names("ucx", VOLUME)).containsExactly("ucx");
    assertThatThrownBy(() -> names("shm", VOLUME)).hasMessageContaining("shm is forced");
  }

  @Test
  void offerHasNoGrpc() {
    assertThat(names(null, OFFER)).containsExactly("tcp");
    assertThatThrownBy(() -> names("grpc", OFFER)).hasMessageContaining("direct_rdma");
  }
}
