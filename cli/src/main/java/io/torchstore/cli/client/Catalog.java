package io.torchstore.cli.client;

import com.google.common.base.Stopwatch;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.controller.rest.Leaseholders;
import io.torchstore.controller.rest.VolumeCalls;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Key;
import io.torchstore.wire.ListVersionsRequest;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.VersionInfo;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiFunction;

/** A command's calls on the controller, at whichever of its addresses answers, and on volumes. */
public final class Catalog implements AutoCloseable {
  private static final Duration PAUSE = Duration.ofMillis(100);

  private final ClientOptions options;
  private final String what;
  private final Credentials credentials;
  private final Controllers members;

  /** {@code what} completes "cannot" in a message. */
  public Catalog(ClientOptions options, String what) {
    this.options = options;
    this.what = what;
    try {
      credentials = Credentials.forClient(options.address(), null, null);
      members = Controllers.at(Addresses.parse(options.address()), credentials);
    } catch (StoreException unusable) {
      throw failure(Exit.BAD_INPUT, unusable.getMessage());
    }
  }

  public Failure failure(Exit exit, String cause) {
    return new Failure(exit, "cannot %s: %s".formatted(what, cause));
  }

  public <Q extends Message, R extends Message> R ask(MethodDescriptor<Q, R> method, Q request) {
    var asking = Stopwatch.createStarted();
    StoreException lastAnswer = null;
    for (int unanswered = 0; ; LockSupport.parkNanos(PAUSE.toNanos())) {
      try {
        return members.ask(method, request, options.timeout().minus(asking.elapsed()));
      } catch (StoreException refusal) {
        boolean over =
            asking.elapsed().plus(PAUSE.multipliedBy(2)).compareTo(options.timeout()) > 0;
        boolean lost = refusal.code() == ErrorCode.UNAVAILABLE && refusal.patience().isZero();
        unanswered = lost ? unanswered + 1 : 0;
        lastAnswer = lost ? lastAnswer : refusal;
        if (over && lastAnswer != null) {
          throw failure(Exit.of(lastAnswer.code()), lastAnswer.getMessage());
        }
        if (lost && (over || unanswered == members.size())) {
          throw failure(
              Exit.UNAVAILABLE,
              "no store answers at %s (%s)".formatted(options.address(), refusal.getMessage()));
        }
        if (refusal.code() != ErrorCode.UNAVAILABLE) {
          throw failure(Exit.of(refusal.code()), refusal.getMessage());
        }
      }
    }
  }

  public Credentials credentials() {
    return credentials;
  }

  public Key key(String name) {
    return Key.newBuilder().setSpace(options.storeName()).setName(name).build();
  }

  public StoreStatus status() {
    return ask(ControllerGrpc.getGetStatusMethod(), DescribeRequest.getDefaultInstance());
  }

  /** Puts a question to the volumes, with this command's token. */
  public <T> T askVolumes(BiFunction<Leaseholders, String, T> question) {
    try (var volumes = new VolumeCalls(credentials)) {
      return question.apply(new Leaseholders(volumes), credentials.token());
    } catch (StoreException refusal) {
      throw failure(Exit.of(refusal.code()), refusal.getMessage());
    }
  }

  /** Oldest first, and never empty. */
  public List<VersionInfo> versions(String key) {
    var request = ListVersionsRequest.newBuilder().setKey(key(key)).build();
    var versions = ask(ControllerGrpc.getListVersionsMethod(), request).getVersionsList();
    if (versions.isEmpty()) {
      throw failure(Exit.NOT_FOUND, "there is no such key");
    }
    return versions;
  }

  public void pin(String key, long version, boolean pinned) {
    var request =
        PinRequest.newBuilder().setRequestId(UUID.randomUUID().toString()).setKey(key(key));
    ask(ControllerGrpc.getPinMethod(), request.setVersion(version).setPinned(pinned).build());
  }

  @Override
  public void close() {
    members.close();
  }
}
