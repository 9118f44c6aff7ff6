package io.torchstore.transport.tcp;

import static com.google.common.collect.Comparators.min;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Role;
import io.torchstore.protocol.access.Tokens;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.Packing;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.memory.Staging;
import io.torchstore.wire.DataHello;
import io.torchstore.wire.DataRequest;
import io.torchstore.wire.LocalReply;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.MemorySegment;
import java.security.MessageDigest;
import java.time.Duration;

/** The holder's side of one connection, as data_port.proto describes it. */
final class Conversation {
  private static final int HELLO_BYTES = 1 << 10;
  private static final Duration HELLO_DUE = Duration.ofSeconds(10);
  private static final LocalReply OK = LocalReply.newBuilder().setReply(ByteString.EMPTY).build();

  private final Connection peer;
  private final VolumeContext.Pieces holder;
  private final Tokens tokens;
  private final Duration silence;

  Conversation(Connection peer, VolumeContext.Pieces holder, Tokens tokens, Duration silence) {
    this.peer = peer;
    this.holder = holder;
    this.tokens = tokens;
    this.silence = silence;
  }

  /** Returns or throws when the connection is to be closed. */
  void hold(ByteString secret) throws IOException {
    peer.allowInAll(min(silence, HELLO_DUE));
    DataHello hello = peer.receive(DataHello.parser(), HELLO_BYTES);
    boolean goesOn = MessageDigest.isEqual(secret.toByteArray(), hello.getSecret().toByteArray());
    while (goesOn) {
      peer.awaitInput();
      peer.allowSilence(silence);
      DataRequest request = peer.receive(DataRequest.parser(), Connection.FRAME_BYTES);
      goesOn =
          switch (request.getKindCase()) {
            case READ -> read(request);
            case WRITE -> write(request);
            case DELTA -> delta(request);
            case CALL, WATCH, KIND_NOT_SET -> false;
          };
    }
  }

  private boolean read(DataRequest request) throws IOException {
    try {
      tokens.bearerOf(request.getToken()).require(Role.READ);
      holder.copy(TcpTransport.NAME, request.getRead(), false, this::sendBytes);
    } catch (StoreException refusal) {
      refuse(refusal);
    }
    return true;
  }

  private boolean delta(DataRequest request) throws IOException {
    try {
      tokens.bearerOf(request.getToken()).require(Role.READ);
      ByteString delta = holder.delta(TcpTransport.NAME, request.getDelta()).toByteString();
      peer.send(LocalReply.newBuilder().setReply(delta).build());
    } catch (StoreException refusal) {
      refuse(refusal);
    }
    return true;
  }

  private void sendBytes(Spans piece, Runs runs) {
    try (Staging buffer = Staging.borrowFor(piece)) {
      peer.send(OK);
      Packing.read(piece, runs, buffer.bytes(), this::send);
    } catch (IOException | StoreException failure) {
      // No refusal can follow the reply: the peer would take it for the piece's bytes.
      throw new UncheckedIOException(new IOException(failure));
    }
  }

  private boolean write(DataRequest request) throws IOException {
    try {
      tokens.bearerOf(request.getToken()).require(Role.WRITE);
      holder.copy(TcpTransport.NAME, request.getWrite(), true, this::receiveBytes);
    } catch (StoreException refusal) {
      refuse(refusal);
      peer.drain(Limits.TRANSFER_BYTES);
      return false;
    }
    peer.send(OK);
    return true;
  }

  private void receiveBytes(Spans piece, Runs runs) {
    try (Staging buffer = Staging.borrowFor(piece)) {
      Packing.write(piece, runs, buffer.bytes(), this::receive);
    }
  }

  private void refuse(StoreException refusal) throws IOException {
    peer.send(Rpc.toReply(Rpc.toStatus(refusal)));
  }

  private void send(MemorySegment block) {
    try {
      peer.send(block.asByteBuffer());
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  private void receive(MemorySegment block) {
    try {
      peer.receive(block.asByteBuffer());
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }
}
