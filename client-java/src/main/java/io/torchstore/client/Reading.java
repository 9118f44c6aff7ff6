package io.torchstore.client;

import static io.torchstore.wire.VolumeGrpc.getConfirmMethod;
import static io.torchstore.wire.VolumeGrpc.getFetchMethod;
import static io.torchstore.wire.VolumeGrpc.getLeaseMethod;
import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.groupingBy;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Planner;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.Grant;
import io.torchstore.wire.LeaseReply;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.PieceInfo;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.jspecify.annotations.Nullable;

/**
 * Reads one located version. Owns its leases, which are all taken before the first byte moves. A
 * holder that fails is replaced by another, for the copies that it left. After {@link #holdAll},
 * any number of runs may share the leases, also at once.
 */
final class Reading implements AutoCloseable {
  /** A piece that has bytes for the destination. One thread at a time changes it. */
  private static final class Wanted {
    final PieceInfo piece;
    List<Copy> copies;
    @Nullable Source source;

    Wanted(PieceInfo piece, List<Copy> copies) {
      this.piece = piece;
      this.copies = copies;
    }
  }

  /** A piece under a lease, or with {@code inline} all its bytes. */
  private record Source(HolderConnection.Lease lease, Grant grant, @Nullable ByteString inline) {}

  private final Connection connection;
  private final Located located;
  private final Call call;
  private final Holders holders;
  private final boolean inline;
  private final Queue<HolderConnection.Lease> leases = new ConcurrentLinkedQueue<>();
  private final Map<Long, Source> held = new ConcurrentHashMap<>();

  Reading(Connection connection, String key, Located located, Call call) {
    this.connection = connection;
    this.located = located;
    this.call = call;
    holders = new Holders(connection, key, located, call);
    List<PieceInfo> pieces = located.getPiecesList();
    inline =
        located.getVolumesList().stream().allMatch(volume -> volume.getOffer().isEmpty())
            && connection.goesInline(
                pieces.stream().mapToLong(PieceInfo::getSizeBytes).sum(),
                pieces.stream()
                    .flatMap(piece -> piece.getHoldersList().stream())
                    .anyMatch(holder -> !holder.getGpu().isEmpty()));
  }

  /** Leases every piece. Each byte is to be read once, so a copy on this node would spare none. */
  void holdAll() {
    List<Wanted> all =
        located.getPiecesList().stream()
            .filter(piece -> piece.getSizeBytes() > 0)
            .map(piece -> new Wanted(piece, List.of()))
            .toList();
    if (connection.forced != null && connection.forced.maps()) {
      fetch(all.stream().filter(each -> holders.isFar(each.piece)).toList());
    }
    leaseAll(all);
    all.forEach(each -> held.put(each.piece.getId(), requireNonNull(each.source)));
  }

  void run(Planner planner) {
    var wanted = new ArrayList<Wanted>();
    for (int i = 0; i < located.getPiecesCount(); i++) {
      PieceInfo piece = located.getPieces(i);
      wanted.add(new Wanted(piece, planner.copies(i, piece.getSkippedList())));
    }
    wanted.removeIf(each -> each.copies.isEmpty());
    wanted.forEach(each -> each.source = held.get(each.piece.getId()));
    if (held.isEmpty() && !inline && (connection.forced == null || connection.forced.maps())) {
      fetch(wanted.stream().filter(each -> holders.isFar(each.piece)).toList());
    }
    while (!wanted.isEmpty()) {
      leaseAll(wanted);
      wanted.forEach(each -> held.replace(each.piece.getId(), requireNonNull(each.source)));
      copy(wanted);
      wanted.removeIf(each -> each.copies.isEmpty());
    }
  }

  private void leaseAll(List<Wanted> wanted) {
    while (wanted.stream().anyMatch(each -> each.source == null)) {
      call.check();
      lease(wanted.stream().filter(each -> each.source == null).toList());
    }
  }

  private HolderConnection.Lease newLease(HolderConnection link, Duration patience) {
    HolderConnection.Lease lease = link.lease(patience, call);
    leases.add(lease);
    return lease;
  }

  /** Has this node's volume pull the pieces, where that spares the network. */
  private void fetch(List<Wanted> far) {
    List<HolderConnection> local = far.isEmpty() ? List.of() : connection.links.local(call);
    if (local.isEmpty()) {
      return;
    }
    var request = FetchRequest.newBuilder().setWaitMillis(call.waitMillis());
    var byId = new HashMap<Long, Wanted>();
    for (Wanted each : far) {
      byId.put(each.piece.getId(), each);
      // A forced local transport can read nothing but a copy, however little it wants.
      long sizeBytes = each.piece.getSizeBytes();
      long wantedBytes =
          connection.forced == null ? StridedCopies.sizeBytes(each.copies) : sizeBytes;
      request.addPieces(wanted(each.piece).setWantedBytes(Math.min(wantedBytes, sizeBytes)));
    }
    try {
      HolderConnection.Lease lease = newLease(local.getFirst(), Call.BRIEF_PATIENCE);
      for (Grant grant :
          lease.ask(getFetchMethod(), request.setLease(lease.ref).build()).getGrantsList()) {
        requireNonNull(byId.get(grant.getPiece())).source = new Source(lease, grant, null);
      }
    } catch (StoreException refusal) {
      if (refusal.code() == ErrorCode.DEADLINE_EXCEEDED) {
        throw refusal;
      }
      // The holders themselves are asked next, and say what is wrong if anything is.
    }
  }

  private static FetchRequest.Wanted.Builder wanted(PieceInfo piece) {
    return FetchRequest.Wanted.newBuilder()
        .setPiece(piece.getId())
        .setLayout(piece.getLayout())
        .setSizeBytes(piece.getSizeBytes());
  }

  private Source relayed(HolderConnection.Lease lease, PieceInfo piece) {
    var request = FetchRequest.newBuilder().setLease(lease.ref).setWaitMillis(call.waitMillis());
    LeaseReply reply =
        lease.ask(getFetchMethod(), request.addPieces(wanted(piece).setRelayed(true)).build());
    if (reply.getGrantsCount() == 0) {
      throw new StoreException(ErrorCode.VERSION_EVICTED, "a relay has no room for its copy");
    }
    return new Source(lease, reply.getGrants(0), null);
  }

  private void lease(List<Wanted> lacking) {
    var tasks = new ArrayList<Runnable>();
    lacking.stream()
        .collect(groupingBy(each -> holders.choose(each.piece)))
        .forEach((choice, together) -> tasks.add(() -> lease(choice, together)));
    connection.workers.runAll(tasks, call);
  }

  private void lease(Holders.Choice choice, List<Wanted> together) {
    try {
      HolderConnection.Lease lease = newLease(choice.link(), choice.patience());
      Wanted first = together.getFirst();
      if (choice.copyOf().isPresent() && first.piece.getRelaysList().contains(choice.link().id())) {
        first.source = relayed(lease, first.piece);
        return;
      }
      var request =
          LeaseRequest.newBuilder().setLease(lease.ref).setInline(inline).setMayStayOnDisk(true);
      together.forEach(each -> request.addPieces(each.piece.getId()));
      LeaseReply reply = lease.ask(getLeaseMethod(), request.build());
      for (int i = 0; i < together.size(); i++) {
        together.get(i).source =
            inline
                ? new Source(lease, Grant.getDefaultInstance(), reply.getData(i))
                : new Source(lease, reply.getGrants(i), null);
      }
      if (inline) {
        lease.endedByVolume();
      }
    } catch (StoreException failure) {
      if (!Transfer.blamesHolder(failure)) {
        throw failure;
      }
      together.forEach(each -> holders.giveUp(choice.link(), each.piece, failure));
    }
  }

  private void copy(List<Wanted> wanted) {
    var transfers = new LinkedHashMap<Wanted, Transfer>();
    for (Wanted each : wanted) {
      Source source = requireNonNull(each.source);
      if (source.inline == null) {
        transfers.put(
            each, new Transfer(connection, source.lease, source.grant, each.copies, true, call));
      } else {
        call.touched = true;
        connection.copier.unpack(each.copies, source.inline);
        connection.meter.moved(Transport.GRPC, true, StridedCopies.sizeBytes(each.copies));
        each.copies = List.of();
      }
    }
    Transfer.runAll(List.copyOf(transfers.values()), connection.workers, call);
    transfers.forEach((each, transfer) -> {
      HolderConnection.Lease lease = requireNonNull(each.source).lease;
      lease.checkHeld();
      transfer.failure().ifPresent(failure -> holders.giveUp(lease.link(), each.piece, failure));
      if (transfer.failure().isEmpty() && lease.link().isOffer()) {
        confirm(lease, StridedCopies.sizeBytes(each.copies));
      }
      each.copies = transfer.left();
      each.source = null;
    });
  }

  /** A writer may change its tensors once a lease has lapsed, even while it is sending them. */
  private static void confirm(HolderConnection.Lease lease, long sizeBytes) {
    var request =
        ConfirmRequest.newBuilder()
            .setLease(lease.ref)
            .setTransport(Transport.TCP.toString())
            .setSizeBytes(sizeBytes);
    lease.ask(getConfirmMethod(), request.build());
  }

  @Override
  public void close() {
    leases.forEach(HolderConnection.Lease::close);
  }
}
