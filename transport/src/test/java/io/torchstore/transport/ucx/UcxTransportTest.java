package io.torchstore.transport.ucx;

import static io.torchstore.transport.ucx.Holder.FIRST_BYTES;
import static io.torchstore.transport.ucx.Holder.PIECE_BYTES;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Regions;
import io.torchstore.wire.TransferRequest;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.net.InetAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;

@Timeout(120)
final class UcxTransportTest {
  private static final Duration PATIENCE = Duration.ofSeconds(60);
  private static final Duration LITTLE = Duration.ofMillis(300);
  private static final Runs WHOLE = Runs.of(0, PIECE_BYTES);

  private final UcxTransport transport = new UcxTransport();
  private final Holder holder = new Holder(new UcxExporter(InetAddress.getLoopbackAddress(), true));
  private final HolderSession session = holder.session(false);
  private final Leased piece = Holder.leased(session, PATIENCE);

  @BeforeAll
  static void needUcx() {
    assumeTrue(Library.obstacle().isEmpty(), Library.obstacle());
  }

  @AfterEach
  void closeLink() {
    session.close();
  }

  private static Runs rows(long offset, long count, long stride, long runBytes) {
    var rows = Regions.newBuilder().addOffsets(offset).addCounts(count).addStrides(stride);
    return new Runs(
        List.of(rows.setRunBytes(runBytes).build()), PIECE_BYTES, Limits.TRANSFER_BYTES);
  }

  static Stream<Runs> selections() {
    return Stream.of(
        WHOLE,
        Runs.of(FIRST_BYTES - 1, 2),
        rows(7, 50, 150_000, 100_001),
        rows(3, 8000, 1000, 333),
        rows(0, 0x100000, 8, 1));
  }

  private static byte[] randomBytes(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return bytes;
  }

  private static MemorySegment blank(int sizeBytes) {
    return Arena.ofAuto().allocate(sizeBytes);
  }

  private static StoreException refusal(ErrorCode code, ThrowingCallable call) {
    StoreException refusal = catchThrowableOfType(StoreException.class, call);
    assertThat(refusal.code()).as(refusal.getMessage()).isEqualTo(code);
    return refusal;
  }

  @ParameterizedTest
  @MethodSource("selections")
  void readsTheSelectedBytes(Runs runs) {
    byte[] stored = randomBytes(PIECE_BYTES);
    holder.spans.write(0, ByteBuffer.wrap(stored));
    byte[] expected = new byte[runs.sizeBytes()];
    runs.visit((at, packed, size) -> System.arraycopy(stored, (int) at, expected, packed, size));
    MemorySegment target = blank(runs.sizeBytes());
    transport.read(piece, runs, target);
    assertThat(target.mismatch(MemorySegment.ofArray(expected))).isEqualTo(-1);
  }

  @ParameterizedTest
  @MethodSource("selections")
  void writesTheSelectedBytesAndNoOthers(Runs runs) {
    byte[] expected = new byte[PIECE_BYTES];
    holder.spans.write(0, ByteBuffer.wrap(expected));
    byte[] source = randomBytes(runs.sizeBytes());
    runs.visit((at, packed, size) -> System.arraycopy(source, packed, expected, (int) at, size));
    transport.write(piece, runs, Arena.ofAuto().allocateFrom(JAVA_BYTE, source));
    ByteBuffer stored = ByteBuffer.allocate(PIECE_BYTES);
    holder.spans.read(0, stored);
    assertThat(stored.mismatch(ByteBuffer.wrap(expected))).isEqualTo(-1);
  }

  @Test
  void longRunsNeedOnlyAConfirmationAndShortOnesAreLeftToTheHolder() {
    transport.read(piece, WHOLE, blank(PIECE_BYTES));
    transport.read(piece, WHOLE, blank(PIECE_BYTES));
    transport.read(piece, rows(0, 1000, 100, 10), blank(10_000));
    assertThat(holder.calls).containsExactly("Attach", "Attach", "Confirm", "Confirm", "Transfer");
  }

  @Test
  void aLocalLeaseIsNotConfirmed() {
    try (HolderSession local = holder.session(true)) {
      transport.read(Holder.leased(local, PATIENCE), WHOLE, blank(PIECE_BYTES));
    }
    assertThat(holder.calls).containsOnly("Attach");
  }

  @Test
  void aLapsedLeaseFailsTheRead() {
    holder.before =
        request -> {
          if (request instanceof ConfirmRequest) {
            throw new StoreException(ErrorCode.VERSION_EVICTED, "lapsed");
          }
        };
    refusal(ErrorCode.VERSION_EVICTED, () -> transport.read(piece, WHOLE, blank(PIECE_BYTES)));
  }

  @Test
  void memoryThatOnlyTheHolderReachesIsReadByTransfer() {
    byte[] stored = randomBytes(PIECE_BYTES);
    holder.spans.write(0, ByteBuffer.wrap(stored));
    holder.handles = _ -> ByteString.EMPTY;
    MemorySegment target = blank(PIECE_BYTES);
    transport.read(piece, WHOLE, target);
    assertThat(target.mismatch(MemorySegment.ofArray(stored))).isEqualTo(-1);
    assertThat(holder.calls).endsWith("Transfer");
  }

  @Test
  void manyThreadsShareOneEndpoint() {
    byte[] stored = randomBytes(PIECE_BYTES);
    holder.spans.write(0, ByteBuffer.wrap(stored));
    IntStream.range(0, 32)
        .mapToObj(n ->
            CompletableFuture.supplyAsync(
                () -> {
                  MemorySegment target = blank(1 << 20);
                  transport.read(piece, Runs.of(n * 1000L, 1 << 20), target);
                  return target.mismatch(MemorySegment.ofArray(stored).asSlice(n * 1000L, 1 << 20));
                },
                Thread::startVirtualThread))
        .toList()
        .forEach(mismatch -> assertThat(mismatch.join()).isEqualTo(-1));
  }

  /** If the very first one fails, another transport is to be tried. */
  @ParameterizedTest
  @CsvSource({"false, TRANSPORT_UNAVAILABLE", "true, UNAVAILABLE"})
  void aTransferThatComesAfterItsCallHasFailedTouchesNothing(boolean oneWorked, ErrorCode code) {
    holder.spans.write(0, ByteBuffer.wrap(randomBytes(PIECE_BYTES)));
    Runs runs = rows(0, 1000, 100, 10);
    if (oneWorked) {
      transport.read(piece, runs, blank(10_000));
    }
    var late = new AtomicReference<TransferRequest>();
    holder.before =
        request -> {
          if (request instanceof TransferRequest transfer) {
            late.set(transfer);
            throw new StoreException(ErrorCode.UNAVAILABLE, "no answer in time");
          }
        };
    MemorySegment target = blank(10_000);
    refusal(code, () -> transport.read(piece, runs, target));
    refusal(ErrorCode.UNAVAILABLE, () -> holder.transfer(late.get()));
    assertThat(target.mismatch(blank(10_000))).isEqualTo(-1);
  }

  @Test
  void badHandlesAreRefused() {
    for (ByteString junk : List.of(ByteString.EMPTY, ByteString.copyFromUtf8("no handle"))) {
      refusal(
          ErrorCode.INVALID_INPUT,
          () -> holder.transport.transfer(holder.spans, WHOLE, true, junk));
    }
    Worker worker = Workers.choose("127.0.0.1", true, null, "");
    try (var arena = Arena.ofConfined();
        Registration small = worker.register(Local.of(arena.allocate(10)), false)) {
      ByteString handle = small.handle().toByteString();
      assertThat(
              refusal(
                  ErrorCode.INVALID_INPUT,
                  () -> holder.transport.transfer(holder.spans, WHOLE, false, handle)))
          .hasMessageContaining("the client's memory has 10");
    }
  }

  @Test
  void aFrozenHolderFailsTheReadAndWritesNothingOnceItResumes() throws Exception {
    assumeTrue(!UcxTransport.hasRdma(), "a NIC serves a frozen holder's memory");
    try (var other = new OtherProcess(Map.of())) {
      holder.handles = _ -> other.handle();
      transport.read(piece, Runs.of(0, 1), blank(1));
      other.freeze();
      MemorySegment target = blank(PIECE_BYTES);
      Leased impatient = Holder.leased(session, LITTLE);
      assertThat(refusal(ErrorCode.UNAVAILABLE, () -> transport.read(impatient, WHOLE, target)))
          .hasMessageContaining("silent");
      other.signal("CONT");
      MemorySegment second = blank(PIECE_BYTES);
      transport.read(piece, WHOLE, second);
      assertThat(second.mismatch(blank(PIECE_BYTES).fill(OtherProcess.FILL))).isEqualTo(-1);
      assertThat(target.mismatch(blank(PIECE_BYTES))).isEqualTo(-1);

      other.signal("KILL");
      other.awaitExit();
      refusal(ErrorCode.UNAVAILABLE, () -> transport.read(piece, WHOLE, target));
    }
  }

  @Test
  void aFrozenClientFailsItsTransferAndADeadOneLosesItsEndpoint() throws Exception {
    var worker = new Worker(new Worker.Choice("lo", false, null), 8, Duration.ofDays(1));
    var patient = new UcxExporter((_, _) -> worker, PATIENCE);
    var impatient = new UcxExporter((_, _) -> worker, LITTLE);
    try (var other = new OtherProcess(Map.of("UCX_TLS", "tcp"))) {
      patient.transfer(holder.spans, WHOLE, true, other.handle());
      other.freeze();
      for (boolean write : List.of(false, true)) {
        refusal(
            ErrorCode.UNAVAILABLE,
            () -> impatient.transfer(holder.spans, WHOLE, write, other.handle()));
      }
      other.signal("CONT");
      patient.transfer(holder.spans, WHOLE, false, other.handle());
      assertThat(worker.peerCount()).isOne();
    }
    while (worker.peerCount() > 0) {
      Thread.sleep(10);
    }
  }

  @Test
  void endpointsToClientsAreBoundedAndDroppedWhenIdle() throws InterruptedException {
    var choice = new Worker.Choice("lo", false, null);
    var worker = new Worker(choice, 2, LITTLE);
    var transport = new UcxExporter((_, _) -> worker, PATIENCE);
    MemorySegment memory = Arena.global().allocate(100);
    List<ByteString> clients =
        Stream.generate(() -> new Worker(choice, 1, PATIENCE).register(Local.of(memory), true))
            .limit(3)
            .map(each -> each.handle().toByteString())
            .toList();
    for (byte round = 1; round <= 2; round++) {
      for (ByteString client : clients) {
        holder.spans.write(0, memory.fill((byte) 0).asByteBuffer());
        memory.fill(round);
        transport.transfer(holder.spans, Runs.of(0, 100), true, client);
        ByteBuffer stored = ByteBuffer.allocate(100);
        holder.spans.read(0, stored);
        assertThat(stored.array()).containsOnly(round);
        assertThat(worker.peerCount()).isLessThanOrEqualTo(2);
      }
      while (worker.peerCount() > 0) {
        Thread.sleep(10);
      }
    }
  }

  @Test
  void aHolderThatAnswersCallsAndNotUcxIsLeftToAnotherTransport() throws Exception {
    try (var other = new OtherProcess(Map.of())) {
      holder.handles = _ -> other.handle();
      other.freeze();
      Leased impatient = Holder.leased(session, LITTLE);
      for (int attempt = 0; attempt < 2; attempt++) {
        refusal(
            ErrorCode.TRANSPORT_UNAVAILABLE,
            () -> transport.read(impatient, Runs.of(0, 1), blank(1)));
      }
      assertThat(holder.calls).containsExactly("Attach", "Renew");
    }
  }

  @Test
  void ucxIsLoadedLateAndLeavesTheJvmItsSignals() throws Exception {
    try (var other = new OtherProcess(Map.of("UCX_LOG_LEVEL", "debug"))) {
      assertThat(other.handle()).isNotEmpty();
      assertThat(other.nextLine()).isEqualTo("loaded early: false");
      assertThat(other.nextLine()).isEqualTo("signals kept: true");
      other.signal("HUP");
      assertThat(other.awaitExit()).isEqualTo(128 + 1);
    }
  }
}
