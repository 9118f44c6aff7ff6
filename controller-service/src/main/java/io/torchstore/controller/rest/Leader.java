package io.torchstore.controller.rest;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.rpc.Operations;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.InspectRequest;
import io.torchstore.wire.Inspection;
import io.torchstore.wire.Key;
import io.torchstore.wire.ListGroupsReply;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import io.torchstore.wire.ListReadersReply;
import io.torchstore.wire.ListReadersRequest;
import io.torchstore.wire.ListVersionsReply;
import io.torchstore.wire.ListVersionsRequest;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.ResizeRequest;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.VolumeStatus;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;

/**
 * Carries out the routes' operations on whichever member leads. Their callers have been checked
 * here, and the leader is shown this member's own token.
 */
record Leader(CatalogLog log, Operations operations) {
  /** Outlasts an election, since an HTTP client may not try again. */
  private static final Duration PATIENCE = Duration.ofSeconds(8);

  private static final Duration ATTEMPT = Duration.ofSeconds(4);
  private static final Duration PAUSE = Duration.ofMillis(100);

  StoreStatus status() {
    return ask(
        ControllerGrpc.getGetStatusMethod(),
        DescribeRequest.getDefaultInstance(),
        _ -> operations.status());
  }

  ListGroupsReply groups() {
    return ask(
        ControllerGrpc.getListGroupsMethod(),
        DescribeRequest.getDefaultInstance(),
        _ -> operations.groups.list());
  }

  ListReadersReply readers(ListReadersRequest request) {
    return ask(ControllerGrpc.getListReadersMethod(), request, operations.readers::list);
  }

  VolumeStatus drain(DrainRequest request) {
    return ask(ControllerGrpc.getDrainMethod(), request, operations::drain);
  }

  void resize(ResizeRequest request) {
    ask(ControllerGrpc.getResizeMethod(), request, operations::resize);
  }

  Located locate(LocateRequest request) {
    return ask(ControllerGrpc.getLocateMethod(), request, operations::locate);
  }

  Inspection inspect(InspectRequest request) {
    return ask(ControllerGrpc.getInspectMethod(), request, operations::inspect);
  }

  ListVersionsReply versions(Key key) {
    var request = ListVersionsRequest.newBuilder().setKey(key).build();
    return ask(ControllerGrpc.getListVersionsMethod(), request, _ -> operations.versions(key));
  }

  ListKeysReply keys(ListKeysRequest request) {
    return ask(ControllerGrpc.getListKeysMethod(), request, operations::keys);
  }

  void delete(DeleteRequest request) {
    ask(ControllerGrpc.getDeleteMethod(), request, operations::delete);
  }

  void pin(PinRequest request) {
    ask(ControllerGrpc.getPinMethod(), request, operations::pin);
  }

  private <Q, R> R ask(MethodDescriptor<Q, R> method, Q request, Function<Q, R> here) {
    long giveUpNanos = System.nanoTime() + PATIENCE.toNanos();
    while (true) {
      try {
        return log.epoch()
            .toLeader()
            .map(leader -> askAt(leader, method, request))
            .orElseGet(() -> here.apply(request));
      } catch (StoreException refusal) {
        if (refusal.code() != ErrorCode.UNAVAILABLE || System.nanoTime() - giveUpNanos > 0) {
          throw refusal;
        }
        LockSupport.parkNanos(PAUSE.toNanos());
      }
    }
  }

  private static <Q, R> R askAt(Channel leader, MethodDescriptor<Q, R> method, Q request) {
    try {
      return ClientCalls.blockingUnaryCall(
          Controllers.onlyIfLeader(leader),
          method,
          CallOptions.DEFAULT.withDeadlineAfter(ATTEMPT),
          request);
    } catch (StatusRuntimeException failure) {
      throw failure.getStatus().getCode() == Status.Code.DEADLINE_EXCEEDED
          ? new StoreException(ErrorCode.UNAVAILABLE, "the controllers' leader does not answer")
          : Rpc.fromStatus(failure);
    }
  }
}
