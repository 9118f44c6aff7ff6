package io.torchstore.volume.membership;

import static io.torchstore.volume.arena.Arenas.HOST;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.base.Ticker;
import io.grpc.Server;
import io.grpc.Status;
import io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.ledger.DiskTier;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.wire.Done;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.MembershipGrpc;
import io.torchstore.wire.internal.Orders;
import io.torchstore.wire.internal.WrittenPieces;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** A volume with a disk, and a controller that notes what it hears. */
@Timeout(60)
class WrittenReportsTest extends MembershipGrpc.MembershipImplBase {
  private final BlockingQueue<List<Long>> reports = new LinkedBlockingQueue<>();
  private final BlockingQueue<FollowRequest> follows = new LinkedBlockingQueue<>();
  private final BlockingQueue<Status> refusals = new LinkedBlockingQueue<>();
  private final Arenas arenas = new Arenas(1 << 20, List.of(), 0);
  private final Ledger ledger = new Ledger(arenas, Ticker.systemTicker());
  private Server server;
  private Controllers controllers;
  private ControllerClient link;
  private DiskTier disk;

  @Override
  public void reportWritten(WrittenPieces report, StreamObserver<Done> reply) {
    Status refusal = refusals.poll();
    reports.add(report.getPiecesList());
    if (refusal == null) {
      Rpc.acknowledge(reply, () -> {});
    } else {
      reply.onError(refusal.asRuntimeException());
    }
  }

  @Override
  public void follow(FollowRequest request, StreamObserver<Orders> orders) {
    follows.add(request);
    orders.onNext(Orders.newBuilder().setStoreId("store").build());
  }

  @BeforeEach
  void start(@TempDir Path path) throws IOException {
    var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    server = NettyServerBuilder.forAddress(address).addService(this).build().start();
    controllers = Controllers.lastingAt(List.of("127.0.0.1:" + server.getPort()), Credentials.NONE);
    link = new ControllerClient(controllers, VolumeRef.getDefaultInstance(), ledger);
    DataFolder folder = DataFolder.open(path, "v");
    folder.join("store");
    disk = new DiskTier("v", ledger, arenas, folder, Long::sum, link::reportWritten, _ -> {});
  }

  @AfterEach
  void stop() {
    link.close();
    disk.close();
    controllers.close();
    server.shutdownNow();
  }

  private void put(long piece) {
    var lease = new LeaseId("client", false, piece);
    assertThat(ledger.reserve(lease, piece, 1, HOST, Duration.ZERO)).isPresent();
    ledger.seal(lease, piece);
  }

  @Test
  void reportIsRepeatedUntilItIsAnsweredButNotForAControllerThatLacksTheCall() throws Exception {
    refusals.addAll(List.of(Status.INTERNAL, Status.UNIMPLEMENTED));
    put(1);
    assertThat(reports.take()).containsExactly(1L);
    assertThat(reports.take()).containsExactly(1L);

    put(2);
    assertThat(reports.take()).containsExactly(2L);

    link.follow(VolumeInfo.getDefaultInstance(), "", _ -> {}, _ -> {}, _ -> {});
    FollowRequest follow = follows.take();
    assertThat(follow.getPiecesList()).containsExactlyInAnyOrder(1L, 2L);
    assertThat(follow.getPiecesOnDisk()).isEqualTo(2);

    // The answer does not say that the list was heeded, as before format 2.
    var again = new HashSet<Long>();
    while (again.size() < 2) {
      again.addAll(reports.take());
    }
    assertThat(again).containsExactlyInAnyOrder(1L, 2L);
  }
}
