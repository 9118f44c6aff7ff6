package io.torchstore.controller.rest;

import static com.google.common.base.Strings.emptyToNull;
import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.groupingBy;

import com.google.common.base.Stopwatch;
import com.google.common.collect.Maps;
import com.google.protobuf.ByteString;
import io.torchstore.controller.view.Lease;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.transport.registry.Transports;
import io.torchstore.wire.AttachRequest;
import io.torchstore.wire.Caller;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeStatus;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Gatherers;

/**
 * Takes read leases for HTTP clients. The volumes hold them, and the controller keeps nothing: an
 * id is a client's id and a count of volumes, so any controller can renew it by asking them all.
 */
record Leases(VolumeCalls volumes) {
  private static final List<String> TRANSPORTS =
      Transports.NAMES.stream().filter(name -> !name.equals("grpc")).toList();
  private static final Pattern ID = Pattern.compile("([0-9a-f-]{36})_([0-9]{1,6})");
  private static final int AT_ONCE = 256;
  private static final int ATTEMPTS = 3;

  /** Well short of the time in which the other volumes' shares of the lease would lapse. */
  private static final Duration LOADING = Duration.ofSeconds(20);

  Lease take(Supplier<Located> locate, List<String> transports, Bearer bearer) {
    if (!TRANSPORTS.containsAll(transports)) {
      throw StoreException.invalid("transport must be among " + TRANSPORTS);
    }
    for (int attempt = 1; ; attempt++) {
      try {
        return take(locate.get(), transports, bearer);
      } catch (StoreException refusal) {
        if (refusal.code() != ErrorCode.VERSION_EVICTED || attempt == ATTEMPTS) {
          throw refusal;
        }
      }
    }
  }

  private Lease take(Located located, List<String> transports, Bearer bearer) {
    if (located.getVolumesList().stream().anyMatch(volume -> !volume.getOffer().isEmpty())) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE,
          "the version lies in its writer's own tensors, which only a client can lease");
    }
    var byId = Maps.uniqueIndex(located.getVolumesList(), volume -> volume.getRef().getId());
    Map<VolumeInfo, List<PieceInfo>> byVolume =
        located.getPiecesList().stream()
            .filter(piece -> piece.getSizeBytes() > 0)
            .collect(groupingBy(piece -> holderOf(piece, byId)));
    String client = UUID.randomUUID().toString();
    try {
      List<Share> shares =
          byVolume.entrySet().stream()
              .gather(
                  Gatherers.mapConcurrent(
                      AT_ONCE,
                      each -> take(client, each.getKey(), each.getValue(), transports, bearer)))
              .toList();
      return new Lease(
          client + "_" + shares.size(),
          located.getVersion().getNumber(),
          Limits.REMOTE_LEASE_SECONDS,
          shares.stream().flatMap(share -> share.pieces.stream()).toList(),
          shares.stream().map(Share::holder).toList());
    } catch (StoreException refusal) {
      Thread.startVirtualThread(() -> release(client, List.copyOf(byVolume.keySet()), bearer));
      throw refusal;
    }
  }

  private static VolumeInfo holderOf(PieceInfo piece, Map<String, VolumeInfo> byId) {
    return piece.getHoldersList().stream()
        .map(holder -> requireNonNull(byId.get(holder.getVolume())))
        .min(Comparator.comparing(VolumeInfo::getAway))
        .orElseThrow();
  }

  /** One volume's part of a lease. */
  private record Share(Lease.Holder holder, List<Lease.Piece> pieces) {}

  private Share take(
      String client,
      VolumeInfo volume,
      List<PieceInfo> pieces,
      List<String> wanted,
      Bearer bearer) {
    LeaseRef lease = leaseOf(client, volume);
    var request = LeaseRequest.newBuilder().setLease(lease).setOpenEnded(true);
    pieces.forEach(piece -> request.addPieces(piece.getId()));
    List<Grant> grants = grantsOf(volume, request.build(), bearer);
    String id = volume.getRef().getId();
    var leased = new ArrayList<Lease.Piece>();
    var handles = new ArrayList<Lease.Handle>();
    var arenas = new HashSet<Integer>();
    for (int i = 0; i < grants.size(); i++) {
      Grant grant = grants.get(i);
      List<Lease.Extent> extents =
          grant.getExtentsList().stream()
              .map(each -> new Lease.Extent(each.getArena(), each.getOffset(), each.getSizeBytes()))
              .toList();
      leased.add(
          new Lease.Piece(
              grant.getPiece(),
              id,
              emptyToNull(grant.getGpu()),
              pieces.get(i).getSizeBytes(),
              extents));
      for (Lease.Extent extent : extents) {
        if (arenas.add(extent.arena())) {
          for (String transport : wanted.isEmpty() ? fitting(volume, grant) : wanted) {
            handles.add(attach(volume, lease.getCaller(), extent.arena(), transport, bearer));
          }
        }
      }
    }
    String ref = base64(lease.toByteString());
    return new Share(
        new Lease.Holder(
            id, volume.getNode(), volume.getAddress(), volume.getSocketPath(), ref, handles),
        leased);
  }

  /** A volume that is loading the pieces from its disk holds each call a while, and says so. */
  private List<Grant> grantsOf(VolumeInfo volume, LeaseRequest request, Bearer bearer) {
    var waiting = Stopwatch.createStarted();
    while (true) {
      try {
        return volumes.ask(volume, bearer, v -> v.lease(request)).getGrantsList();
      } catch (StoreException refusal) {
        if (!refusal.patience().equals(StoreException.UNTIL_DEADLINE)
            || waiting.elapsed().compareTo(LOADING) > 0) {
          throw refusal;
        }
      }
    }
  }

  private static List<String> fitting(VolumeInfo volume, Grant grant) {
    String local = grant.getGpu().isEmpty() ? "shm" : "cuda-ipc";
    return volume.getHasRdma() ? List.of(local, "ucx", "tcp") : List.of(local, "tcp");
  }

  private Lease.Handle attach(
      VolumeInfo volume, Caller caller, int arena, String transport, Bearer bearer) {
    var request =
        AttachRequest.newBuilder().setCaller(caller).setArena(arena).setTransport(transport);
    try {
      ByteString data = volumes.ask(volume, bearer, v -> v.attach(request.build())).getData();
      return new Lease.Handle(arena, transport, base64(data), null);
    } catch (StoreException refusal) {
      if (refusal.code() != ErrorCode.TRANSPORT_UNAVAILABLE) {
        throw refusal;
      }
      return new Lease.Handle(arena, transport, null, refusal.getMessage());
    }
  }

  void renew(String id, StoreStatus store, Bearer bearer) {
    Matcher parts = parse(id);
    long holders = Long.parseLong(parts.group(2));
    Predicate<VolumeInfo> holds =
        volume -> {
          var request = ConfirmRequest.newBuilder().setLease(leaseOf(parts.group(1), volume));
          return succeeds(() -> volumes.ask(volume, bearer, v -> v.confirm(request.build())));
        };
    if (countOf(present(store), holds) < holders) {
      throw new StoreException(
          ErrorCode.VERSION_EVICTED, "the lease has lapsed, or one of its volumes does not answer");
    }
  }

  void release(String id, StoreStatus store, Bearer bearer) {
    release(parse(id).group(1), present(store), bearer);
  }

  /** On a volume that does not answer, the lease lapses. */
  private void release(String client, List<VolumeInfo> holders, Bearer bearer) {
    countOf(
        holders,
        volume ->
            succeeds(() -> volumes.ask(volume, bearer, v -> v.release(leaseOf(client, volume)))));
  }

  private static long countOf(List<VolumeInfo> all, Predicate<VolumeInfo> test) {
    return all.stream()
        .gather(Gatherers.mapConcurrent(AT_ONCE, test::test))
        .filter(yes -> yes)
        .count();
  }

  private static boolean succeeds(Runnable call) {
    try {
      call.run();
      return true;
    } catch (StoreException refusal) {
      return false;
    }
  }

  private static List<VolumeInfo> present(StoreStatus store) {
    return store.getVolumesList().stream()
        .map(VolumeStatus::getInfo)
        .filter(volume -> !volume.getAway())
        .toList();
  }

  private static Matcher parse(String id) {
    Matcher parts = ID.matcher(id);
    if (!parts.matches()) {
      throw StoreException.invalid("that is not the id of a lease");
    }
    return parts;
  }

  private static LeaseRef leaseOf(String client, VolumeInfo volume) {
    var caller =
        Caller.newBuilder()
            .setVolume(volume.getRef())
            .setClientId(client)
            .setProcess("a REST client");
    return LeaseRef.newBuilder().setCaller(caller).setId(1).build();
  }

  private static String base64(ByteString bytes) {
    return Base64.getEncoder().encodeToString(bytes.toByteArray());
  }
}
