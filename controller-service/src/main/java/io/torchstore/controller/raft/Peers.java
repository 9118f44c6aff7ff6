package io.torchstore.controller.raft;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.Maps;
import com.google.common.collect.Sets;
import com.google.protobuf.UnsafeByteOperations;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.StreamObserver;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.wire.log.Envelope;
import io.torchstore.wire.log.RaftAnswer;
import io.torchstore.wire.log.RaftGrpc;
import io.torchstore.wire.log.RaftGrpc.RaftStub;
import io.torchstore.wire.log.RaftPart;
import io.torchstore.wire.log.Standing;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.function.BiConsumer;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Owns this member's channels to the others, and says once when one stops or starts answering. */
final class Peers implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Peers.class);
  private static final Duration DELIVERY = Duration.ofSeconds(5);
  private static final Duration POLL = Duration.ofSeconds(1);

  private final LogSettings settings;
  private final MemberFile file;
  private final NavigableMap<Integer, ManagedChannel> channels = new TreeMap<>();
  private final Set<Integer> silent = ConcurrentHashMap.newKeySet();

  Peers(LogSettings settings, MemberFile file, Credentials credentials) {
    this.settings = settings;
    this.file = file;
    for (int member = 0; member < settings.size(); member++) {
      if (member != settings.self()) {
        String address = settings.members().get(member);
        channels.put(member, Controllers.lasting(credentials.channelTo(address)).build());
      }
    }
  }

  /** The other members of the group. */
  Set<Integer> others() {
    return othersAmong(file.members());
  }

  /** Those of the first so many that this member has an address for. */
  Set<Integer> othersAmong(int size) {
    return channels.headMap(size).keySet();
  }

  /** The answers of those that answer in time. */
  Map<Integer, Standing> pollAll(Set<Integer> members) {
    return gather(members, this::poll);
  }

  /** Polls the first so many members, each of which tries its addresses of the others. */
  Map<Integer, Standing> crossPoll(int size) {
    return gather(
        othersAmong(size),
        member -> {
          Envelope envelope = envelope(member).toBuilder().setTryMembers(size).build();
          return orEmpty(call(member, DELIVERY, (stub, reply) -> stub.poll(envelope, reply)));
        });
  }

  /** The addresses, of the first so many members, that do not answer. */
  List<String> unanswered(int size) {
    Set<Integer> asked = othersAmong(size);
    return Sets.difference(asked, pollAll(asked).keySet()).stream()
        .map(settings.members()::get)
        .toList();
  }

  private static Map<Integer, Standing> gather(
      Set<Integer> members, Function<Integer, CompletableFuture<Optional<Standing>>> ask) {
    var standings = new TreeMap<Integer, Standing>();
    Maps.toMap(members, ask::apply)
        .forEach(
            (other, poll) -> poll.join().ifPresent(standing -> standings.put(other, standing)));
    return standings;
  }

  ManagedChannel channelTo(int member) {
    return requireNonNull(channels.get(member));
  }

  byte[] deliver(int to, RaftPart.Kind kind, byte[] request) throws IOException {
    if (kind == RaftPart.Kind.REQUEST_VOTE && !file.votes()) {
      throw new IOException("a member that has no vote does not stand");
    }
    if (!channels.containsKey(to)) {
      throw new IOException("--peers does not name member " + to);
    }
    CompletableFuture<RaftAnswer> answer =
        call(
            to,
            DELIVERY,
            (stub, reply) -> {
              StreamObserver<RaftPart> parts = stub.deliver(reply);
              var part = RaftPart.newBuilder().setEnvelope(envelope(to)).setKind(kind);
              for (int offset = 0; offset < request.length; offset += Limits.CHUNK_BYTES) {
                int size = Math.min(Limits.CHUNK_BYTES, request.length - offset);
                parts.onNext(
                    part.setData(UnsafeByteOperations.unsafeWrap(request, offset, size)).build());
              }
              parts.onCompleted();
            });
    try {
      return answer.get().getData().toByteArray();
    } catch (ExecutionException failure) {
      throw new IOException(failure.getCause());
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException();
    }
  }

  /** Empty if the member does not answer in time. */
  CompletableFuture<Optional<Standing>> poll(int member) {
    return orEmpty(call(member, POLL, (stub, reply) -> stub.poll(envelope(member), reply)));
  }

  Optional<Standing> mark(int leader) {
    return orEmpty(call(leader, DELIVERY, (stub, reply) -> stub.mark(envelope(leader), reply)))
        .join();
  }

  private static CompletableFuture<Optional<Standing>> orEmpty(CompletableFuture<Standing> answer) {
    return answer.handle((standing, _) -> Optional.ofNullable(standing));
  }

  private Envelope envelope(int to) {
    return Envelope.newBuilder()
        .setTo(to)
        .setMembers(file.members())
        .setStoreId(file.storeId())
        .build();
  }

  private <R> CompletableFuture<R> call(
      int member, Duration timeout, BiConsumer<RaftStub, StreamObserver<R>> method) {
    var answer = new CompletableFuture<R>();
    var reply =
        new StreamObserver<R>() {
          @Override
          public void onNext(R value) {
            answer.complete(value);
          }

          @Override
          public void onError(Throwable failure) {
            noteFailure(member, (StatusRuntimeException) failure);
            answer.completeExceptionally(failure);
          }

          @Override
          public void onCompleted() {
            if (silent.remove(member)) {
              LOG.info("The controller at {} answers.", settings.members().get(member));
            }
          }
        };
    // One round of polls serves many callers, and must outlive the one that began it.
    Context.ROOT.run(
        () -> method.accept(RaftGrpc.newStub(channelTo(member)).withDeadlineAfter(timeout), reply));
    return answer;
  }

  private void noteFailure(int member, StatusRuntimeException failure) {
    ManagedChannel channel = channelTo(member);
    StoreException cause = Rpc.fromStatus(failure);
    if (channel.isShutdown() || !cause.patience().isZero()) {
      return;
    }
    // gRPC would otherwise wait up to two minutes before it next tries to connect.
    channel.resetConnectBackoff();
    if (silent.add(member)) {
      LOG.warn(
          "Waiting for the controller at {}: {}",
          settings.members().get(member),
          cause.getMessage());
    }
  }

  @Override
  public void close() {
    channels.values().forEach(ManagedChannel::shutdownNow);
  }
}
