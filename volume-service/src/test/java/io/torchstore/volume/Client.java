package io.torchstore.volume;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.transport.tcp.TcpTransport;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.Holder;
import io.torchstore.wire.Key;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.ReserveRequest;
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.VolumeGrpc;
import io.torchstore.wire.VolumeInfo;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** Puts and reads vectors of bytes with the bare calls. A piece's id decides what it holds. */
final class Client implements AutoCloseable {
  static final Duration TIMEOUT = Duration.ofSeconds(30);

  private final GrpcCalls controller;
  private final Map<VolumeInfo, HolderSession> links = new ConcurrentHashMap<>();
  private final TcpTransport transport = new TcpTransport();

  Client(String address) {
    controller = new GrpcCalls(address, Credentials.NONE);
  }

  static StoreException assertRefused(ErrorCode code, ThrowingCallable call) {
    StoreException refusal = catchThrowableOfType(StoreException.class, call);
    assertThat(refusal).as("a refusal with %s", code).isNotNull();
    assertThat(refusal.code()).as(refusal.getMessage()).isEqualTo(code);
    return refusal;
  }

  <Q extends Message, R extends Message> R ask(MethodDescriptor<Q, R> method, Q request) {
    return controller.ask(method, request, TIMEOUT);
  }

  List<VolumeInfo> volumes() {
    return ask(ControllerGrpc.getDescribeMethod(), DescribeRequest.getDefaultInstance())
        .getVolumesList();
  }

  HolderSession link(Node node) {
    VolumeInfo info =
        volumes().stream()
            .filter(each -> each.getRef().getId().equals(node.id))
            .findAny()
            .orElseThrow();
    return links.computeIfAbsent(
        info,
        _ ->
            new HolderSession(
                info, "client", false, new GrpcCalls(info.getAddress(), Credentials.NONE)));
  }

  static Key key(String name) {
    return Key.newBuilder().setName(name).build();
  }

  static OpenRequest.Builder opening(String key, int sizeBytes) {
    var names = LayoutProto.Schema.newBuilder();
    names.addFormsBuilder().setDtype("uint8").setElementBytes(1).addShape(sizeBytes);
    names.addNodesBuilder().setForm(0);
    ByteString schema = names.build().toByteString();
    var boxes = LayoutProto.Layout.newBuilder().setSchema(BlobId.of(schema).hash());
    boxes.addFormsBuilder().addBoxesBuilder().addOffsets(0).addSizes(sizeBytes);
    ByteString layout = boxes.build().toByteString();
    var open = OpenRequest.newBuilder().setClientId("client").setLayout(BlobId.of(layout).hash());
    open.getPutBuilder().setId(UUID.randomUUID().toString()).setKey(key(key));
    return open.addBlobs(schema).addBlobs(layout);
  }

  private static byte[] contents(PieceInfo piece) {
    byte[] bytes = new byte[(int) piece.getSizeBytes()];
    new SplittableRandom(piece.getId()).nextBytes(bytes);
    return bytes;
  }

  PieceInfo put(Node node, String key, int sizeBytes) {
    OpenRequest.Builder open = opening(key, sizeBytes);
    open.getPlacementBuilder().setOnlyVolume(node.id);
    OpenReply opened = ask(ControllerGrpc.getOpenMethod(), open.build());
    PieceInfo piece = opened.getPiece();
    HolderSession link = link(node);
    LeaseRef lease = link.newLease();
    var reserve = ReserveRequest.newBuilder().setLease(lease).setPiece(piece.getId());
    reserve.setSizeBytes(sizeBytes).setAfterOrder(opened.getAfterOrder()).setWaitMillis(20_000);
    var leased =
        new Leased(
            link,
            lease,
            link.ask(VolumeGrpc.getReserveMethod(), reserve.build(), TIMEOUT),
            TIMEOUT);
    try (var arena = Arena.ofConfined()) {
      transport.write(
          leased, Runs.of(0, sizeBytes), arena.allocateFrom(JAVA_BYTE, contents(piece)));
    }
    var seal = SealRequest.newBuilder().setLease(lease).setPiece(piece.getId());
    leased.ask(VolumeGrpc.getSealMethod(), seal.setPutId(open.getPut().getId()).build());
    link.endedByVolume(lease);
    return piece;
  }

  Located locate(String key) {
    return ask(
        ControllerGrpc.getLocateMethod(), LocateRequest.newBuilder().setKey(key(key)).build());
  }

  List<String> holders(String key) {
    return locate(key).getPieces(0).getHoldersList().stream().map(Holder::getVolume).toList();
  }

  static FetchRequest fetching(LeaseRef lease, PieceInfo piece, double share, int waitMillis) {
    var fetch = FetchRequest.newBuilder().setLease(lease).setWaitMillis(waitMillis);
    fetch
        .addPiecesBuilder()
        .setPiece(piece.getId())
        .setLayout(piece.getLayout())
        .setSizeBytes(piece.getSizeBytes())
        .setWantedBytes((long) (share * piece.getSizeBytes()));
    return fetch.build();
  }

  /** Repeats the call for as long as the volume asks. Empty if the piece is left out. */
  Optional<Leased> fetch(Node node, PieceInfo piece, double share) {
    HolderSession link = link(node);
    LeaseRef lease = link.newLease();
    while (true) {
      try {
        return link
            .ask(VolumeGrpc.getFetchMethod(), fetching(lease, piece, share, 200), TIMEOUT)
            .getGrantsList()
            .stream()
            .findAny()
            .map(grant -> new Leased(link, lease, grant, TIMEOUT));
      } catch (StoreException refusal) {
        if (refusal.patience().isZero()) {
          throw refusal;
        }
      }
    }
  }

  /** Reads it all, and releases it. */
  void assertHolds(Leased leased, PieceInfo piece) {
    try (var arena = Arena.ofConfined()) {
      var bytes = arena.allocate(piece.getSizeBytes());
      transport.read(leased, Runs.of(0, (int) piece.getSizeBytes()), bytes);
      assertThat(Arrays.mismatch(bytes.toArray(JAVA_BYTE), contents(piece))).isEqualTo(-1);
    }
    leased.ask(VolumeGrpc.getReleaseMethod(), leased.lease());
    leased.session().endedByVolume(leased.lease());
  }

  void assertFetches(Node node, PieceInfo piece) {
    assertHolds(fetch(node, piece, 1).orElseThrow(), piece);
  }

  @Override
  public void close() {
    links.values().forEach(HolderSession::close);
    controller.close();
  }
}
