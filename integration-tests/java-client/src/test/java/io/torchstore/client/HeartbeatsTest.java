package io.torchstore.client;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.collect.ConcurrentHashMultiset;
import com.google.common.collect.Multiset;
import io.grpc.Status;
import io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.HeartbeatReply;
import io.torchstore.wire.Put;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** When heartbeats end, with a controller that answers each run in its own way. */
@Tag("slow")
class HeartbeatsTest {
  private final Multiset<String> heard = ConcurrentHashMultiset.create();

  private final class Answers extends ControllerGrpc.ControllerImplBase {
    @Override
    public void heartbeat(Put put, StreamObserver<HeartbeatReply> reply) {
      String run = put.getWriter().getRun();
      heard.add(put.getFinished() ? "finished" : put.getId());
      switch (run) {
        case "released" -> super.heartbeat(put, reply);
        case "electing" -> reply.onError(Status.UNAVAILABLE.asException());
        default -> {
          reply.onNext(HeartbeatReply.newBuilder().setRanksAwaited(run.equals("awaits")).build());
          reply.onCompleted();
        }
      }
    }
  }

  private static Put put(String id, String run, String start) {
    var put = Put.newBuilder().setId(id);
    put.getWriterBuilder().setRun(run).setSize(2);
    Instance.name(put, start);
    return put.build();
  }

  @Test
  void theyGoOnThroughAnOutageAndEndWhenNoRankIsAwaitedOrTheCallIsUnknown() throws Exception {
    var loopback = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    var server = NettyServerBuilder.forAddress(loopback).addService(new Answers()).build().start();
    String address = "localhost:" + server.getPort();
    try (var controller = new Controller(address, Credentials.forClient(address, "any", null), "");
        var heartbeats = new Heartbeats(controller)) {
      synchronized (heartbeats) {
        for (String run : List.of("released", "electing", "complete", "awaits")) {
          heartbeats.awaited(put(run, run, null));
        }
        heartbeats.awaited(put("latest", "awaits", null));
        heartbeats.failed(put("failed", "awaits", null));
        heartbeats.awaited(put("named", "other", "a start"));
      }
      Eventually.holds(() -> heard.count("latest") >= 3 && heard.count("electing") >= 3);
    } finally {
      server.shutdownNow();
    }

    assertThat(heard.elementSet())
        .containsOnly("released", "electing", "complete", "latest", "finished");
    assertThat(heard.count("released")).isOne();
    assertThat(heard.count("complete")).isOne();
  }
}
