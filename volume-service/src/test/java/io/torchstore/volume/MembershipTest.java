package io.torchstore.volume;

import static io.torchstore.volume.Client.assertRefused;
import static io.torchstore.volume.Cluster.MIB;
import static io.torchstore.volume.Cluster.eventually;
import static io.torchstore.wire.ErrorCode.KEY_NOT_FOUND;
import static io.torchstore.wire.ErrorCode.VERSION_LOST;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.Holder;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.RetractRequest;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.WaitRequest;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(90)
class MembershipTest {
  private Cluster cluster;
  private Client client;
  private Node origin;

  @BeforeEach
  void start(@TempDir Path folder) throws IOException {
    cluster = new Cluster(folder);
    client = cluster.client;
    origin = cluster.volume("origin", 8 * MIB);
  }

  @AfterEach
  void stop() throws Exception {
    cluster.close();
  }

  @Test
  void restartedVolumeLosesWhatNoOtherHasACopyOf() throws Exception {
    PieceInfo lost = client.put(origin, "lost", MIB);
    PieceInfo copied = client.put(origin, "copied", MIB);
    client.assertFetches(cluster.volume("other", 8 * MIB), copied);
    eventually("the copy is listed", () -> client.holders("copied").contains("other"));

    Node successor = cluster.startVolume("origin", 8 * MIB);
    origin.close();
    successor.registered.join();

    assertRefused(VERSION_LOST, () -> client.locate("lost"));
    var wait = WaitRequest.newBuilder().setKey(Client.key("lost")).build();
    assertRefused(VERSION_LOST, () -> client.ask(ControllerGrpc.getWaitMethod(), wait));
    assertRefused(VERSION_LOST, () -> client.fetch(successor, lost, 1));
    assertThat(client.holders("copied")).containsExactly("other");
    client.assertFetches(successor, copied);
  }

  @Test
  void volumeThatHasGoneIsAwayAndItsCopiesAreNotListed() throws Exception {
    Node other = cluster.volume("other", 8 * MIB);
    client.assertFetches(other, client.put(origin, "k", MIB));
    eventually("the copy is listed", () -> client.holders("k").contains("other"));

    other.close();

    eventually("it is away", () -> cluster.isAway("other"));
    assertThat(client.holders("k")).containsExactly("origin");
    assertThat(client.volumes()).extracting(VolumeInfo::getAway).containsExactly(false, true);
  }

  @Test
  void volumesThatLostTheControllerComeBackWithTheirPiecesAndCopies() throws Exception {
    PieceInfo piece = client.put(origin, "k", MIB);
    client.assertFetches(cluster.volume("other", 8 * MIB), piece);

    cluster.stopListening();
    eventually("both are away", () -> cluster.isAway("origin") && cluster.isAway("other"));
    Node early = cluster.startVolume("early", 8 * MIB);
    cluster.listen();

    early.registered.join();
    eventually("both are back", () -> !cluster.isAway("origin") && !cluster.isAway("other"));
    try (var fresh = new Client(cluster.address())) {
      eventually(
          "the copy is listed again", () -> fresh.holders("k").equals(List.of("origin", "other")));
      fresh.assertFetches(early, piece);
    }
  }

  @Test
  void offerIsLocatedAtItsWriterAndIsNoVolume() {
    var open = Client.opening("k", 100 * MIB);
    open.getPlacementBuilder().setGpu("00ff");
    VolumeInfo.Builder writer = open.getOfferBuilder().setNode("n").setHasRdma(true);
    writer
        .setOffer(ByteString.copyFromUtf8("handle"))
        .getRefBuilder()
        .setId("writer")
        .setIncarnation(5);

    OpenReply opened = client.ask(ControllerGrpc.getOpenMethod(), open.build());

    assertThat(client.ask(ControllerGrpc.getOpenMethod(), open.build())).isEqualTo(opened);
    assertThat(opened.getVolume()).isEqualTo(writer.build());
    assertThat(client.locate("k").getVolumesList()).containsExactly(writer.build());
    assertThat(client.locate("k").getPieces(0).getHoldersList())
        .containsExactly(Holder.newBuilder().setVolume("writer").setGpu("00ff").build());
    assertThat(client.volumes()).hasSize(1);

    var retract = RetractRequest.newBuilder().setRequestId("r").setKey(Client.key("k"));
    client.ask(ControllerGrpc.getRetractMethod(), retract.setWriter(writer.getRef()).build());
    assertRefused(KEY_NOT_FOUND, () -> client.locate("k"));
  }
}
