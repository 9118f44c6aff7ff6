package io.torchstore.volume;

import static io.torchstore.volume.Client.TIMEOUT;
import static io.torchstore.volume.Client.assertRefused;
import static io.torchstore.volume.Cluster.MIB;
import static io.torchstore.volume.Cluster.eventually;
import static io.torchstore.wire.ErrorCode.UNAVAILABLE;
import static io.torchstore.wire.ErrorCode.VERSION_EVICTED;
import static io.torchstore.wire.VolumeGrpc.getConfirmMethod;
import static io.torchstore.wire.VolumeGrpc.getFetchMethod;
import static io.torchstore.wire.VolumeGrpc.getLeaseMethod;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.Extent;
import io.torchstore.wire.Holder;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.PieceInfo;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongSupplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(90)
class FanOutTest {
  private static final int SMALL = MIB + 1024;

  private Cluster cluster;
  private Client client;
  private Node origin;

  @BeforeEach
  void start(@TempDir Path folder) throws IOException {
    cluster = new Cluster(folder);
    client = cluster.client;
    origin = cluster.volume("origin", 128 * MIB);
  }

  @AfterEach
  void stop() throws Exception {
    cluster.close();
  }

  private CompletableFuture<Void> fetchInBackground(Node node, PieceInfo piece) {
    return CompletableFuture.runAsync(
        () -> client.assertFetches(node, piece), task -> Thread.ofPlatform().start(task));
  }

  /** Returns once the volume has begun to pull, and has answered that it is not done. */
  private void beginFetch(Node node, PieceInfo piece) {
    HolderSession link = client.link(node);
    StoreException wait =
        assertRefused(
            UNAVAILABLE,
            () ->
                link.ask(getFetchMethod(), Client.fetching(link.newLease(), piece, 1, 0), TIMEOUT));
    assertThat(wait.patience()).isEqualTo(StoreException.UNTIL_DEADLINE);
  }

  @Test
  void sixNodesOfTwoReadersEachReceiveItOnceAndNoHolderSendsItMoreThanTwice() throws IOException {
    int size = 20 * MIB + 1024;
    PieceInfo piece = client.put(origin, "k", size);
    var nodes = new ArrayList<Node>();
    for (int node = 0; node < 6; node++) {
      nodes.add(cluster.volume("v" + node, 32 * MIB));
    }

    nodes.stream()
        .flatMap(node -> Stream.of(fetchInBackground(node, piece), fetchInBackground(node, piece)))
        .toList()
        .forEach(CompletableFuture::join);

    assertThat(origin.bytes("out", "transport", "tcp")).isBetween((long) size, 2L * size);
    for (Node node : nodes) {
      assertThat(node.bytes("in", "transport", "tcp")).isEqualTo(size);
      assertThat(node.bytes("out"))
          .as("its two readers, and two volumes")
          .isLessThanOrEqualTo(4L * size);
    }
    eventually("copies are listed", () -> client.holders("k").size() == 5);
    assertThat(client.locate("k").getVolumesCount()).isEqualTo(5);
    assertThat(client.locate("k").getPieces(0).getHoldersList())
        .extracting(Holder::getIsCopy)
        .containsExactly(false, true, true, true, true);
  }

  @Test
  void pieceIsPulledOnlyWhenMuchOfItIsWantedAndThereIsRoom() throws IOException {
    PieceInfo piece = client.put(origin, "k", SMALL);
    Node node = cluster.volume("node", 4 * MIB);

    assertThat(client.fetch(cluster.volume("tiny", MIB), piece, 1)).isEmpty();
    assertThat(client.fetch(node, piece, 0.25)).isEmpty();
    assertThat(origin.bytes("out")).isZero();
    client.assertHolds(client.fetch(origin, piece, 0.01).orElseThrow(), piece);
    client.assertHolds(client.fetch(node, piece, 0.25).orElseThrow(), piece);
    client.assertHolds(client.fetch(node, piece, 0.5).orElseThrow(), piece);
    assertThat(client.fetch(node, client.put(origin, "k", SMALL), 0.25)).isPresent();
  }

  @Test
  void offeredPieceIsLeftOutAndOneThatHasGoneIsEvicted() throws IOException {
    Node node = cluster.volume("node", 4 * MIB);
    var offer = Client.opening("k", SMALL);
    offer
        .getOfferBuilder()
        .setOffer(ByteString.copyFromUtf8("handle"))
        .getRefBuilder()
        .setId("writer");
    PieceInfo offered = client.ask(ControllerGrpc.getOpenMethod(), offer.build()).getPiece();
    assertThat(client.fetch(node, offered, 1)).isEmpty();

    client.put(origin, "k", SMALL);

    assertRefused(VERSION_EVICTED, () -> client.fetch(node, offered, 1));
  }

  @Test
  void copiesGoWithTheirVersionsSoMemoryStaysFlat() throws IOException {
    Node node = cluster.volume("node", 128 * MIB);
    var places = new HashSet<Extent>();
    for (int version = 0; version < 30; version++) {
      PieceInfo piece = client.put(origin, "k", SMALL);
      Leased leased = client.fetch(node, piece, 1).orElseThrow();
      places.addAll(leased.grant().getExtentsList());
      client.assertHolds(leased, piece);
      eventually("two are kept", () -> node.copyBytes() <= 2 * Limits.footprint(SMALL));
    }

    assertThat(places).as("two kept, and one new").hasSizeLessThanOrEqualTo(3);
  }

  @Test
  void writerEvictsACopyBeforeAnOlderVersion() throws IOException {
    Node node = cluster.volume("node", 3 * MIB);
    PieceInfo older = client.put(node, "own", MIB);
    client.assertFetches(node, client.put(origin, "k", 2 * MIB));
    eventually("the copy is listed", () -> client.holders("k").contains("node"));

    client.put(node, "own", MIB / 2);
    client.put(node, "another", MIB);

    eventually("the copy is no longer listed", () -> !client.holders("k").contains("node"));
    client.assertFetches(node, older);
  }

  @Test
  void writerCancelsAPullThatHasStalled() throws IOException {
    cluster.silence = Duration.ofMinutes(10);
    Node node = cluster.volume("node", 2 * MIB);
    PieceInfo piece = client.put(origin, "k", 2 * MIB);
    origin.data.allow(MIB / 2);
    beginFetch(node, piece);
    eventually("the pull stalls", origin.data::isFrozen);

    PieceInfo own = client.put(node, "own", 2 * MIB);
    origin.data.allow(Long.MAX_VALUE);

    client.assertFetches(node, own);
  }

  @Test
  void copyIsServedToAnotherVolumeWhileItStillArrives() throws IOException {
    cluster.silence = Duration.ofMinutes(10);
    PieceInfo piece = client.put(origin, "k", 48 * MIB);
    Node first = cluster.volume("first", 128 * MIB);
    Node second = cluster.volume("second", 128 * MIB);
    // With four chunks of 8 MiB in flight, the first must have landed by then.
    origin.data.allow(40 * MIB);
    beginFetch(first, piece);
    eventually("the first pull stalls", origin.data::isFrozen);

    var fetched = fetchInBackground(second, piece);
    eventually("the second has bytes from the first", () -> second.bytes("in") > 0);

    assertThat(first.bytes("in")).isLessThan(48 * MIB);
    origin.data.allow(Long.MAX_VALUE);
    fetched.join();
  }

  @ParameterizedTest(name = "dead: {0}")
  @ValueSource(booleans = {false, true})
  void sourceThatStallsOrDiesInMidPullIsReplacedAndWhatLandedIsKept(boolean dead) throws Exception {
    int size = 64 * MIB;
    PieceInfo piece = client.put(origin, "k", size);
    Node first = cluster.volume("first", 128 * MIB);
    client.assertFetches(first, piece);
    Node parent = cluster.volume("parent", 128 * MIB);
    client.assertFetches(parent, piece);
    eventually("both copies are listed", () -> client.holders("k").size() == 3);
    LongSupplier sentByOthers = () -> origin.bytes("out") + first.bytes("out");
    eventually("all that is counted", () -> sentByOthers.getAsLong() == 3L * size);
    Node node = cluster.volume("node", 128 * MIB);
    // With four chunks of 8 MiB in flight, two must have landed by then.
    parent.data.allow(48 * MIB);

    var fetched = fetchInBackground(node, piece);
    eventually("the pull stalls", parent.data::isFrozen);
    if (dead) {
      parent.close();
    }

    fetched.join();
    assertThat(sentByOthers.getAsLong() - 3L * size).isLessThanOrEqualTo(size - 16 * MIB);
  }

  @ParameterizedTest(name = "dead: {0}")
  @ValueSource(booleans = {false, true})
  void soleSourceThatStallsOrDiesFailsTheWaitingReaders(boolean dead) throws Exception {
    cluster.silence = Duration.ofMillis(400);
    Node node = cluster.volume("node", 4 * MIB);
    PieceInfo piece = client.put(origin, "k", SMALL);
    origin.data.allow(MIB / 2);
    if (dead) {
      origin.close();
    }

    StoreException failure = assertRefused(UNAVAILABLE, () -> client.fetch(node, piece, 1));

    assertThat(failure).hasMessageContaining("volume origin");
    assertThat(failure.patience()).isZero();
  }

  @Test
  void pullFallsBackWhenTheDataPortCannotBeReachedUnlessItIsForced() throws Exception {
    PieceInfo piece = client.put(origin, "k", 5 * MIB);
    origin.data.close();
    Node free = cluster.volume("free", 8 * MIB);
    cluster.forcedTransport = Optional.of("tcp");
    cluster.silence = Duration.ofSeconds(2);
    Node forced = cluster.volume("forced", 8 * MIB);

    assertRefused(UNAVAILABLE, () -> client.fetch(forced, piece, 1));
    client.assertFetches(free, piece);

    assertThat(free.bytes("in", "transport", "grpc")).isEqualTo(5 * MIB);
    assertThat(forced.bytes("in")).isZero();
  }

  @Test
  void confirmIsCountedUnderKnownTransportsOnly() {
    PieceInfo piece = client.put(origin, "k", SMALL);
    HolderSession link = client.link(origin);
    var lease = link.newLease();
    link.ask(
        getLeaseMethod(),
        LeaseRequest.newBuilder().setLease(lease).addPieces(piece.getId()).build(),
        TIMEOUT);

    var confirm = ConfirmRequest.newBuilder().setLease(lease).setSizeBytes(77);
    link.ask(getConfirmMethod(), confirm.setTransport("ucx").build(), TIMEOUT);
    link.ask(getConfirmMethod(), confirm.setTransport("pigeon").build(), TIMEOUT);

    assertThat(origin.bytes("out"))
        .isEqualTo(origin.bytes("out", "transport", "ucx"))
        .isEqualTo(77);
    assertThat(origin.bytes("in", "transport", "tcp")).isEqualTo(SMALL);
  }
}
