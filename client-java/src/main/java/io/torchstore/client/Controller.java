package io.torchstore.client;

import static io.torchstore.wire.ControllerGrpc.getAbandonMethod;
import static io.torchstore.wire.ControllerGrpc.getDeleteMethod;
import static io.torchstore.wire.ControllerGrpc.getDescribeMethod;
import static io.torchstore.wire.ControllerGrpc.getGetBlobsMethod;
import static io.torchstore.wire.ControllerGrpc.getListKeysMethod;
import static io.torchstore.wire.ControllerGrpc.getListVersionsMethod;
import static io.torchstore.wire.ControllerGrpc.getLocateMethod;
import static io.torchstore.wire.ControllerGrpc.getOpenMethod;
import static io.torchstore.wire.ControllerGrpc.getPinMethod;
import static io.torchstore.wire.ControllerGrpc.getReportMethod;
import static io.torchstore.wire.ControllerGrpc.getWaitMethod;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import com.google.common.collect.ImmutableList;
import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Context;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.wire.AbandonRequest;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.GetBlobsRequest;
import io.torchstore.wire.Key;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import io.torchstore.wire.ListVersionsReply;
import io.torchstore.wire.ListVersionsRequest;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.Put;
import io.torchstore.wire.StoreInfo;
import io.torchstore.wire.VersionInfo;
import io.torchstore.wire.WaitRequest;
import java.lang.System.Logger;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.UUID;
import java.util.function.Function;

/** The calls on the catalog, within one key space, at any of the controller's addresses. */
final class Controller implements AutoCloseable {
  private static final Logger LOG = System.getLogger("io.torchstore.client");

  private final String name;
  private final String space;
  private final Controllers members;
  private final Context.CancellableContext waits = Context.ROOT.withCancellation();

  /** By key, the store that the last wait's version came from. */
  private final Cache<String, String> waitedOn =
      CacheBuilder.newBuilder().maximumSize(4096).build();

  private final Cache<String, Boolean> losses = CacheBuilder.newBuilder().maximumSize(4096).build();

  private volatile String storeId = "";

  Controller(String address, Credentials credentials, String space) {
    if (address.isEmpty()) {
      throw TorchStoreException.invalid("there is no address: give one, or set TORCHSTORE_ADDRESS");
    }
    this.name = "the store at " + address;
    this.space = space;
    members = Controllers.at(parse(address), credentials);
  }

  private static List<String> parse(String address) {
    try {
      return Addresses.parse(address);
    } catch (StoreException malformed) {
      throw TorchStoreException.invalid(malformed.getMessage());
    }
  }

  Key key(String key) {
    return Key.newBuilder()
        .setSpace(space)
        .setName(Checks.text("the key", key, Limits.KEY_BYTES))
        .build();
  }

  /** That of the store which last answered. */
  String storeId() {
    return storeId;
  }

  <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Call call) {
    return persist(call, timeout -> members.ask(method, request, timeout));
  }

  private <R> R persist(Call call, Function<Duration, R> attempt) {
    return call.persist(name, Call.LONGEST, Call.RECONNECT.multipliedBy(members.size()), attempt);
  }

  /** For a stream or a long call, which {@link #endWaits} cancels. */
  private <Q, R> List<R> collect(MethodDescriptor<Q, R> method, Q request, Call call) {
    return persist(
        call,
        timeout -> {
          Context outer = waits.attach();
          try {
            var options = CallOptions.DEFAULT.withDeadlineAfter(timeout);
            return ImmutableList.copyOf(
                ClientCalls.blockingServerStreamingCall(members, method, options, request));
          } catch (StatusRuntimeException failure) {
            throw Rpc.fromStatus(failure);
          } finally {
            waits.detach(outer);
          }
        });
  }

  StoreInfo describe(Call call) {
    StoreInfo info = ask(getDescribeMethod(), DescribeRequest.getDefaultInstance(), call);
    storeId = info.getStoreId();
    return info;
  }

  OpenReply open(OpenRequest request, Call call) {
    OpenReply opened =
        persist(
            call,
            timeout -> {
              Put put = Instance.agedNow(request.getPut());
              return members.ask(getOpenMethod(), request.toBuilder().setPut(put).build(), timeout);
            });
    storeId = opened.getStoreId();
    return opened;
  }

  void abandon(Put put, Call call) {
    persist(
        call,
        timeout -> {
          var request = AbandonRequest.newBuilder().setPut(Instance.agedNow(put));
          return members.ask(getAbandonMethod(), request.build(), timeout);
        });
  }

  /** One attempt, which fails as gRPC does. Returns whether ranks are still awaited. */
  boolean heartbeat(Put put, Duration timeout) {
    return ControllerGrpc.newBlockingStub(members)
        .withDeadlineAfter(timeout)
        .heartbeat(Instance.agedNow(put))
        .getRanksAwaited();
  }

  Located locate(String key, OptionalLong version, Call call) {
    var request = LocateRequest.newBuilder().setKey(key(key));
    version.ifPresent(request::setVersion);
    return found(key, ask(getLocateMethod(), request.build(), call));
  }

  /** Notes which store has answered, and reports each lost version once. */
  private Located found(String key, Located located) {
    storeId = located.getStoreId();
    long lost = located.getLostVersion();
    if (lost != 0 && losses.asMap().put(located.getStoreId() + lost, true) == null) {
      LOG.log(
          Logger.Level.WARNING,
          "Version %d of %s is lost, and version %d is the newest that survived."
              .formatted(lost, Checks.quoted(key), located.getVersion().getNumber()));
    }
    return located;
  }

  List<BlobChunk> blobs(GetBlobsRequest request, Call call) {
    return collect(getGetBlobsMethod(), request, call);
  }

  VersionInfo waitFor(String key, long after, Call call) {
    String numberedBy =
        after == 0
            ? describe(call).getStoreId()
            : Objects.requireNonNullElse(waitedOn.getIfPresent(key), storeId);
    var request = WaitRequest.newBuilder().setKey(key(key)).setAfter(after).setStoreId(numberedBy);
    try {
      Located located = found(key, collect(getWaitMethod(), request.build(), call).getFirst());
      waitedOn.put(key, located.getStoreId());
      return located.getVersion();
    } catch (StoreException failure) {
      if (failure.code() == ErrorCode.STORE_REPLACED) {
        waitedOn.put(key, describe(call).getStoreId());
      } else if (failure.code() == ErrorCode.DEADLINE_EXCEEDED) {
        String wanted = after == 0 ? "version" : "version after " + after;
        throw new StoreException(failure.code(), "no %s came in time".formatted(wanted));
      }
      throw failure;
    }
  }

  ListVersionsReply versions(String key, Call call) {
    return ask(
        getListVersionsMethod(), ListVersionsRequest.newBuilder().setKey(key(key)).build(), call);
  }

  List<String> keys(Optional<String> prefix, Call call) {
    var request = ListKeysRequest.newBuilder().setSpace(space);
    prefix.ifPresent(text -> request.setPrefix(Checks.text("the prefix", text, Limits.KEY_BYTES)));
    var names = new ArrayList<String>();
    while (true) {
      ListKeysReply page = ask(getListKeysMethod(), request.build(), call);
      names.addAll(page.getNamesList());
      if (!page.getMore()) {
        return List.copyOf(names);
      }
      call.check();
      request.setAfter(names.getLast());
    }
  }

  Done pin(String key, long version, boolean pinned, Call call) {
    var request =
        PinRequest.newBuilder()
            .setRequestId(UUID.randomUUID().toString())
            .setKey(key(key))
            .setVersion(Checks.version(version))
            .setPinned(pinned);
    return ask(getPinMethod(), request.build(), call);
  }

  Done delete(String key, Call call) {
    var request =
        DeleteRequest.newBuilder()
            .setRequestId(UUID.randomUUID().toString())
            .addKeys(key(key))
            .setMissingOk(true);
    return ask(getDeleteMethod(), request.build(), call);
  }

  /** One attempt. */
  void report(ClientReport report, Duration timeout) {
    members.ask(getReportMethod(), report, timeout);
  }

  void endWaits() {
    waits.close();
  }

  @Override
  public void close() {
    members.close();
  }
}
