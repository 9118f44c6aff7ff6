package io.torchstore.benchmarks;

import com.google.protobuf.ByteString;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.copies.Relays;
import io.torchstore.controller.placement.Hints;
import io.torchstore.controller.placement.Placement;
import io.torchstore.controller.placement.Pool;
import io.torchstore.volume.fanout.Demand;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.wire.FetchRequest;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;

/**
 * A simulation: counts each NIC's bytes as 256 trainer GPUs sync a trillion parameters to 1,024
 * engine GPUs. Placement, each volume's demand, the relays and the pulls' sources are the store's
 * own code. The clients and the links are a model, which has no time in it.
 *
 * <p>A node has a volume, eight GPUs and a NIC for each. A volume's pull is striped over them all.
 * A GPU's own read goes by its NIC, and that of the same number at the holder.
 */
public final class ManyNodes {
  private static final int GPUS = 8;
  private static final int TRAINERS = 256;
  private static final int READERS = 1024;
  private static final long MODEL_BYTES = 2_000_000_000_000L;
  private static final long PIECE_BYTES = MODEL_BYTES / TRAINERS;

  private final CopyDirectory copies = new CopyDirectory();
  private final Map<String, Demand> demands = new HashMap<>();
  private final Map<List<Object>, Long> carried = new HashMap<>();
  private final Set<List<Object>> pulled = new HashSet<>();
  private final Random random = new Random(1);
  private final int engineNodes;
  private final boolean byPieces;
  private long version;

  /**
   * @param engineNodes that share one copy of the model
   * @param byPieces whether each of them wants some trainers' pieces whole, and not part of all
   */
  ManyNodes(int engineNodes, boolean byPieces) {
    this.engineNodes = engineNodes;
    this.byPieces = byPieces;
  }

  /**
   * Takes pairs of an engine's nodes, and 1 for whole pieces. Prints the first and third sync's.
   */
  public static void main(String[] cases) {
    for (int i = 0; i < cases.length; i += 2) {
      var cluster = new ManyNodes(Integer.parseInt(cases[i]), cases[i + 1].equals("1"));
      double first = cluster.sync();
      var _ = cluster.sync();
      System.out.println(first + " " + cluster.sync());
    }
  }

  /**
   * Returns the busiest NIC's bytes one way, as a multiple of an eighth of an engine node's share.
   */
  double sync() {
    carried.clear();
    pulled.clear();
    List<Relays.Located> pieces = publish();
    Relays.Plan plan = copies.relays.of("policy", version, () -> pieces, _ -> true);
    var ranks = new ArrayList<>(IntStream.range(0, READERS).boxed().toList());
    Collections.shuffle(ranks, random);
    for (int rank : ranks) {
      for (int place = 0; place < TRAINERS; place++) {
        if (!byPieces || place % engineNodes == rank / GPUS % engineNodes) {
          read(rank, place, pieces.get(place), plan);
        }
      }
    }
    pieces.forEach(piece -> copies.forget(piece.id()));
    return (double) Collections.max(carried.values()) * GPUS * engineNodes / MODEL_BYTES;
  }

  private List<Relays.Located> publish() {
    version++;
    List<Pool> pools =
        IntStream.range(0, (TRAINERS + READERS) / GPUS)
            .mapToObj(node -> new Pool("v" + node, ""))
            .toList();
    return IntStream.range(0, TRAINERS)
        .mapToObj(rank -> {
          var hints = new Hints(Set.of("v" + rank / GPUS), "", "", "", false, false);
          String home = Placement.candidates(hints, pools, _ -> MODEL_BYTES).getFirst().volume();
          return new Relays.Located(version * TRAINERS + rank, PIECE_BYTES, List.of(home));
        })
        .toList();
  }

  /** As a client does: it asks its node's volume, and else the holder or relay whose turn it is. */
  private void read(int rank, int place, Relays.Located piece, Relays.Plan plan) {
    List<String> relays = plan.relays().getOrDefault(piece.id(), List.of());
    String own = "v" + (TRAINERS + rank) / GPUS;
    long bytes = PIECE_BYTES / GPUS / (byPieces ? 1 : engineNodes);
    var wanted = FetchRequest.Wanted.newBuilder().setPiece(piece.id()).setSizeBytes(PIECE_BYTES);
    wanted.setLayout(ByteString.copyFromUtf8("" + place)).setWantedBytes(bytes);
    Demand demand = demands.computeIfAbsent(own, _ -> new Demand());
    boolean pulls = demand.add(new LeaseId("" + rank, true, version), wanted.build());
    copies.relays.note(own, piece.id(), demand.partialBytes(piece.id()));
    if (pulls || relays.contains(own)) {
      pull(own, piece);
      return;
    }
    int choice = Math.floorMod(plan.turns().indexOf(own) + place, relays.size() + 1);
    String holder = choice == 0 ? piece.homes().getFirst() : relays.get(choice - 1);
    if (choice > 0) {
      pull(holder, piece);
    }
    carry(holder, own, rank % GPUS, bytes);
  }

  private void pull(String volume, Relays.Located piece) {
    if (pulled.add(List.of(volume, piece.id()))) {
      copies.add(piece.id(), volume, false);
      String source = copies.sources(piece.id(), PIECE_BYTES, volume, piece.homes()).getFirst();
      IntStream.range(0, GPUS).forEach(nic -> carry(source, volume, nic, PIECE_BYTES / GPUS));
    }
  }

  private void carry(String from, String to, int nic, long bytes) {
    carried.merge(List.of(from, nic, "out"), bytes, Long::sum);
    carried.merge(List.of(to, nic, "in"), bytes, Long::sum);
  }
}
