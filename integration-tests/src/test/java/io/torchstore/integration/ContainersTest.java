package io.torchstore.integration;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.transport.RemoteTransport;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.registry.Transports;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.Key;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.ReserveRequest;
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.VolumeGrpc;
import io.torchstore.wire.VolumeInfo;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.testcontainers.containers.GenericContainer;
import org.testcontainers.containers.wait.strategy.Wait;
import org.testcontainers.lifecycle.Startables;

@Timeout(300)
class ContainersTest {
  private static final String TOKEN = "secret";
  private static final Duration TIMEOUT = Duration.ofSeconds(30);
  private static final int SIZE = (24 << 20) + 1024;
  private static final Key KEY = Key.newBuilder().setName("weights").build();

  private final List<GenericContainer<?>> containers = new ArrayList<>();
  @AutoClose private final Arena arena = Arena.ofConfined();
  @AutoClose private GrpcCalls controller;

  private GenericContainer<?> container(String... command) {
    containers.add(
        new GenericContainer<>(System.getProperty("torchstore.image"))
            .withCommand(command)
            .withEnv("TORCHSTORE_TOKEN", TOKEN)
            .withLogConsumer(frame -> System.err.print(frame.getUtf8String()))
            .waitingFor(
                Wait.forLogMessage("ready .*\\n", 1).withStartupTimeout(Duration.ofMinutes(2))));
    return containers.getLast();
  }

  private static String addressOf(GenericContainer<?> container) {
    return container
        .getContainerInfo()
        .getNetworkSettings()
        .getNetworks()
        .get("bridge")
        .getIpAddress();
  }

  @AfterEach
  void stop() {
    containers.forEach(GenericContainer::stop);
  }

  @Test
  void whatIsPutThroughOneVolumeIsReadThroughTheOther() throws Exception {
    GenericContainer<?> catalog = container("controller", "--host=0.0.0.0");
    catalog.start();
    String address = addressOf(catalog) + ":7700";
    GenericContainer<?> near =
        container("volume", "--controller=" + address, "--node=a", "--http-port=7701");
    GenericContainer<?> far =
        container("volume", "--controller=" + address, "--node=b", "--http-port=7701");
    Startables.deepStart(near, far).join();
    controller = new GrpcCalls(address, Credentials.of(TOKEN));
    byte[] bytes = new byte[SIZE];
    new Random(1).nextBytes(bytes);
    MemorySegment written = arena.allocateFrom(JAVA_BYTE, bytes);

    try (HolderSession a = linkTo("a");
        HolderSession b = linkTo("b")) {
      assertThat(a.info().getAddress()).startsWith(addressOf(near) + ":");
      put(a, written);
      assertThat(fetch(b).mismatch(written)).isEqualTo(-1);
      near.stop();
      assertThat(fetch(b).mismatch(written)).isEqualTo(-1);
    }

    assertThat(bytesReceivedBy(far)).isEqualTo(SIZE);
  }

  private HolderSession linkTo(String node) {
    VolumeInfo volume =
        controller
            .ask(ControllerGrpc.getDescribeMethod(), DescribeRequest.getDefaultInstance(), TIMEOUT)
            .getVolumesList()
            .stream()
            .filter(each -> each.getNode().equals(node))
            .findAny()
            .orElseThrow();
    return new HolderSession(
        volume, "client", false, new GrpcCalls(volume.getAddress(), Credentials.of(TOKEN)));
  }

  private RemoteTransport transportTo(HolderSession volume) {
    return Transports.toPullBy(Optional.empty(), volume.info()).getFirst();
  }

  private void put(HolderSession volume, MemorySegment bytes) {
    var names = LayoutProto.Schema.newBuilder();
    names.addFormsBuilder().setDtype("uint8").setElementBytes(1).addShape(SIZE);
    names.addNodesBuilder().setForm(0);
    ByteString schema = names.build().toByteString();
    var boxes = LayoutProto.Layout.newBuilder().setSchema(BlobId.of(schema).hash());
    boxes.addFormsBuilder().addBoxesBuilder().addOffsets(0).addSizes(SIZE);
    ByteString layout = boxes.build().toByteString();
    var open = OpenRequest.newBuilder().setClientId("client").addBlobs(schema).addBlobs(layout);
    open.setLayout(BlobId.of(layout).hash()).getPutBuilder().setId("put").setKey(KEY);
    open.getPlacementBuilder().setOnlyVolume(volume.info().getRef().getId());
    long piece =
        controller.ask(ControllerGrpc.getOpenMethod(), open.build(), TIMEOUT).getPiece().getId();

    LeaseRef lease = volume.newLease();
    var reserve = ReserveRequest.newBuilder().setLease(lease).setPiece(piece).setSizeBytes(SIZE);
    var leased =
        new Leased(
            volume,
            lease,
            volume.ask(VolumeGrpc.getReserveMethod(), reserve.build(), TIMEOUT),
            TIMEOUT);
    transportTo(volume).write(leased, Runs.of(0, SIZE), bytes);
    leased.ask(
        VolumeGrpc.getSealMethod(),
        SealRequest.newBuilder().setLease(lease).setPiece(piece).setPutId("put").build());
  }

  private MemorySegment fetch(HolderSession volume) {
    var locate = LocateRequest.newBuilder().setKey(KEY).build();
    PieceInfo piece =
        controller.ask(ControllerGrpc.getLocateMethod(), locate, TIMEOUT).getPieces(0);
    LeaseRef lease = volume.newLease();
    var fetch = FetchRequest.newBuilder().setLease(lease).setWaitMillis(10_000);
    fetch
        .addPiecesBuilder()
        .setPiece(piece.getId())
        .setLayout(piece.getLayout())
        .setSizeBytes(SIZE)
        .setWantedBytes(SIZE);
    var grant = volume.ask(VolumeGrpc.getFetchMethod(), fetch.build(), TIMEOUT).getGrants(0);
    MemorySegment bytes = arena.allocate(SIZE);
    transportTo(volume).read(new Leased(volume, lease, grant, TIMEOUT), Runs.of(0, SIZE), bytes);
    return bytes;
  }

  private static long bytesReceivedBy(GenericContainer<?> volume) throws Exception {
    var request =
        HttpRequest.newBuilder(
                URI.create("http://" + addressOf(volume) + ":7701/actuator/prometheus"))
            .header("Authorization", "Bearer " + TOKEN);
    try (var http = HttpClient.newHttpClient()) {
      return http.send(request.build(), HttpResponse.BodyHandlers.ofLines())
          .body()
          .filter(line -> line.startsWith("torchstore_transfer_bytes_total{direction=\"in\""))
          .mapToLong(line -> (long) Double.parseDouble(line.substring(line.lastIndexOf(' '))))
          .sum();
    }
  }
}
