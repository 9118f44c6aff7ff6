package io.torchstore.transport.tcp;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import com.google.protobuf.ByteString;
import com.google.protobuf.MessageLite;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.DataHello;
import io.torchstore.wire.DataRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LeaseReply;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.LocalReply;
import io.torchstore.wire.Regions;
import io.torchstore.wire.TcpHandle;
import io.torchstore.wire.VolumeGrpc;
import java.io.DataInputStream;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(60)
class TcpTransportTest {
  /** More than the kernel buffers for a peer that does not read. */
  private static final int SIZE = 32 << 20;

  private static final Duration LONG = Duration.ofSeconds(30);
  private static final Duration SHORT = Duration.ofMillis(500);

  private final TcpTransport transport = new TcpTransport();
  @AutoClose private final Arena arena = Arena.ofShared();
  @AutoClose private OnePiece holder;
  @AutoClose private HolderSession session;
  private Leased piece;

  private void start(Duration silence) throws IOException {
    holder = new OnePiece(SIZE, silence);
    session = OnePiece.linkTo(holder.handle().toByteString());
    piece = OnePiece.leased(session, OnePiece.ID, LONG);
  }

  private static byte[] random(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return bytes;
  }

  private byte[] read(Runs runs) {
    MemorySegment target = arena.allocate(runs.sizeBytes());
    transport.read(piece, runs, target);
    return target.toArray(JAVA_BYTE);
  }

  private void assertStillServes() {
    transport.write(piece, Runs.of(5, 100), arena.allocateFrom(JAVA_BYTE, random(100)));
    assertThat(read(Runs.of(5, 100))).isEqualTo(random(100));
  }

  private static StoreException assertFails(ErrorCode code, ThrowingCallable call) {
    StoreException failure = catchThrowableOfType(StoreException.class, call);
    assertThat(failure.code()).as(failure.getMessage()).isEqualTo(code);
    return failure;
  }

  private static byte[] frame(MessageLite.Builder message) {
    byte[] body = message.build().toByteArray();
    return ByteBuffer.allocate(4 + body.length).putInt(body.length).put(body).array();
  }

  private static byte[] nextFrame(Socket socket) throws IOException {
    var input = new DataInputStream(socket.getInputStream());
    return input.readNBytes(input.readInt());
  }

  private Socket connect(boolean greets) throws IOException {
    // The port times the hello from the connection on, and a cold JVM is slow to make one.
    byte[] hello = frame(DataHello.newBuilder().setSecret(holder.handle().getSecret()));
    var socket = new Socket(holder.handle().getHost(), holder.handle().getPort());
    socket.setSoTimeout(8000);
    if (greets) {
      socket.getOutputStream().write(hello);
    }
    return socket;
  }

  private static void assertClosed(Socket socket) throws IOException {
    try {
      assertThat(socket.getInputStream().read()).isEqualTo(-1);
    } catch (SocketException closedWithBytesUnread) {
      assertThat(closedWithBytesUnread).hasMessageContaining("reset");
    }
  }

  private static ServerSocket listen() throws IOException {
    return new ServerSocket(0, 8, InetAddress.getLoopbackAddress());
  }

  private static ByteString handleOf(ServerSocket server) {
    return TcpHandle.newBuilder()
        .setHost(server.getInetAddress().getHostAddress())
        .setPort(server.getLocalPort())
        .build()
        .toByteString();
  }

  @ParameterizedTest(name = "rows of {0} bytes")
  @ValueSource(ints = {7, 1024, 300_000})
  void columnIsWrittenAndReadWithoutTouchingItsNeighbours(int rowBytes) throws IOException {
    start(LONG);
    byte[] whole = random(2 << 20);
    int rows = whole.length / (2 * rowBytes);
    var half = Regions.newBuilder().addOffsets(rowBytes).setRunBytes(rowBytes);
    var column =
        new Runs(List.of(half.addCounts(rows).addStrides(2L * rowBytes).build()), SIZE, SIZE);
    byte[] packed = random(rows * rowBytes);

    transport.write(piece, Runs.of(0, whole.length), arena.allocateFrom(JAVA_BYTE, whole));
    transport.write(piece, column, arena.allocateFrom(JAVA_BYTE, packed));

    for (int row = 0; row < rows; row++) {
      System.arraycopy(packed, row * rowBytes, whole, (2 * row + 1) * rowBytes, rowBytes);
    }
    assertThat(Arrays.mismatch(read(column), packed)).isEqualTo(-1);
    assertThat(Arrays.mismatch(read(Runs.of(0, whole.length)), whole)).isEqualTo(-1);
  }

  @Test
  void refusalArrivesAsItWasWordedEvenBehindALargeWrite() throws IOException {
    start(LONG);
    Leased other = OnePiece.leased(session, 8, LONG);
    MemorySegment bytes = arena.allocate(SIZE);

    for (StoreException refusal :
        List.of(
            assertFails(
                ErrorCode.VERSION_EVICTED, () -> transport.read(other, Runs.of(0, 9), bytes)),
            assertFails(
                ErrorCode.VERSION_EVICTED,
                () -> transport.write(other, Runs.of(0, SIZE), bytes)))) {
      assertThat(refusal).hasMessage("no such piece");
      assertThat(refusal.patience()).hasSeconds(3);
    }
    assertFails(ErrorCode.INVALID_INPUT, () -> read(Runs.of(SIZE - 1, 2)));
    assertStillServes();
  }

  @Test
  void requestsSentWithoutWaitingAreAnsweredInOrder() throws IOException {
    start(LONG);
    holder.spans.write(0, ByteBuffer.wrap(new byte[] {1, 2, 3}));
    try (Socket socket = connect(true)) {
      for (Runs runs : List.of(Runs.of(2, 1), Runs.of(SIZE, 1), Runs.of(0, 2))) {
        socket.getOutputStream().write(frame(DataRequest.newBuilder().setRead(piece.chunk(runs))));
      }

      assertThat(LocalReply.parseFrom(nextFrame(socket)).hasFailure()).isFalse();
      assertThat(socket.getInputStream().readNBytes(1)).containsExactly(3);
      assertThat(LocalReply.parseFrom(nextFrame(socket)).hasFailure()).isTrue();
      assertThat(LocalReply.parseFrom(nextFrame(socket)).hasFailure()).isFalse();
      assertThat(socket.getInputStream().readNBytes(2)).containsExactly(1, 2);
    }
  }

  @ParameterizedTest(name = "after a hello: {0}")
  @ValueSource(booleans = {false, true})
  void junkClosesThatConnectionAlone(boolean greets) throws IOException {
    start(LONG);
    assertStillServes();
    for (byte[] junk :
        List.of(
            new byte[] {'G', 'E', 'T', ' ', '/', 13, 10},
            new byte[] {-1, -1, -1, -1},
            new byte[] {0, 0, 0, 0},
            new byte[] {0, 0, 0, 3, -1, -1, -1},
            ByteBuffer.allocate(4).putInt(greets ? Connection.FRAME_BYTES + 1 : 1025).array(),
            frame(DataHello.newBuilder().setSecret(ByteString.copyFrom(random(32)))))) {
      try (Socket socket = connect(greets)) {
        socket.getOutputStream().write(junk);
        assertClosed(socket);
      }
    }
    assertStillServes();
  }

  @Test
  void silentStrangerIsDroppedAndAnIdleClientIsNot() throws IOException {
    start(Duration.ofSeconds(1));
    try (Socket idle = connect(true);
        Socket stranger = connect(false)) {
      assertClosed(stranger);

      var request = DataRequest.newBuilder().setRead(piece.chunk(Runs.of(0, 1)));
      idle.getOutputStream().write(frame(request));
      assertThat(LocalReply.parseFrom(nextFrame(idle)).hasReply()).isTrue();
    }
  }

  @ParameterizedTest(name = "writing: {0}")
  @ValueSource(booleans = {false, true})
  void frozenPeerLosesThePiece(boolean write) throws Exception {
    start(SHORT);
    var chunk = piece.chunk(Runs.of(0, SIZE));
    var request = DataRequest.newBuilder();
    try (Socket frozen = connect(true)) {
      frozen
          .getOutputStream()
          .write(frame(write ? request.setWrite(chunk) : request.setRead(chunk)));

      assertThat(holder.letGo.tryAcquire(20, SECONDS)).isTrue();
      assertThat(frozen.getInputStream().readAllBytes().length).isLessThan(SIZE);
    }
  }

  @Test
  void frozenHolderIsUnavailableAfterThePatience() throws IOException {
    try (ServerSocket frozen = listen();
        HolderSession silent = OnePiece.linkTo(handleOf(frozen))) {
      Leased leased = OnePiece.leased(silent, OnePiece.ID, SHORT);
      MemorySegment bytes = arena.allocate(SIZE);

      assertFails(ErrorCode.UNAVAILABLE, () -> transport.read(leased, Runs.of(0, SIZE), bytes));
      assertFails(ErrorCode.UNAVAILABLE, () -> transport.write(leased, Runs.of(0, SIZE), bytes));
    }
  }

  @Test
  void portThatWasNeverReachedAsksForAnotherTransportAndOneThatDiedDoesNot() throws IOException {
    start(LONG);
    assertStillServes();
    holder.port.close();

    assertFails(ErrorCode.UNAVAILABLE, () -> read(Runs.of(0, 1)));
    assertFails(ErrorCode.UNAVAILABLE, () -> read(Runs.of(0, 1)));
    try (HolderSession fresh = OnePiece.linkTo(holder.handle().toByteString())) {
      piece = OnePiece.leased(fresh, OnePiece.ID, LONG);
      assertFails(ErrorCode.TRANSPORT_UNAVAILABLE, () -> read(Runs.of(0, 1)));
    }
  }

  @RepeatedTest(20)
  void portIsFreeOnceCloseHasReturned() throws IOException {
    start(LONG);
    assertStillServes();
    var address = new InetSocketAddress(holder.handle().getHost(), holder.handle().getPort());

    try (var successor = new ServerSocket()) {
      holder.port.close();
      successor.bind(address);
    }
  }

  @Test
  void callsToAnOfferCarryRepliesAndRefusals() throws Exception {
    var request = LeaseRequest.newBuilder().addPieces(3).build();
    var granted = LeaseReply.newBuilder().addData(ByteString.copyFromUtf8("four")).build();
    try (ServerSocket writer = listen();
        var calls = new DataPortCalls(handleOf(writer))) {
      var answers =
          CompletableFuture.supplyAsync(() -> {
            assertThat(calls.ask(VolumeGrpc.getLeaseMethod(), request, LONG)).isEqualTo(granted);
            return assertFails(
                ErrorCode.INVALID_INPUT,
                () -> calls.ask(VolumeGrpc.getLeaseMethod(), request, LONG));
          });
      try (Socket reader = writer.accept()) {
        assertThat(nextFrame(reader)).as("the hello, with this handle's empty secret").isEmpty();
        for (LocalReply.Builder reply :
            List.of(
                LocalReply.newBuilder().setReply(granted.toByteString()),
                Rpc.toReply(Rpc.toStatus(StoreException.invalid("no"))).toBuilder())) {
          var call = DataRequest.parseFrom(nextFrame(reader)).getCall();
          assertThat(call.getMethod()).isEqualTo("torchstore.v1.Volume/Lease");
          assertThat(call.getRequest()).isEqualTo(request.toByteString());
          reader.getOutputStream().write(frame(reply));
        }
        assertThat(answers.get()).hasMessage("no");
      }
      assertFails(
          ErrorCode.UNAVAILABLE, () -> calls.ask(VolumeGrpc.getLeaseMethod(), request, SHORT));
    }
  }
}
