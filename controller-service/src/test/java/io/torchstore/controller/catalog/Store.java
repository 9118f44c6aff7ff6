package io.torchstore.controller.catalog;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.SnapshotProto.Part;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** A catalog with a clock that moves only when told, and a record of what it announced. */
final class Store {
  static final long PAGE = Limits.PAGE_BYTES;
  static final long OPEN_TIMEOUT_MILLIS = 600_000;
  static final long REPAIR_MILLIS = 30_000;
  static final long LOST_MILLIS = 6_000_000;
  static final KeyName KEY = keyNamed("policy");
  static final Pool POOL = new Pool("v0", "");

  final List<Version> published = new ArrayList<>();
  final List<Long> freed = new ArrayList<>();
  final List<Long> ordered = new ArrayList<>();
  final List<Move> moves = new ArrayList<>();
  final Catalog catalog = new Catalog(new Recorder());
  int waysMade;
  long nowMillis = 1_000_000;
  private int lastId;

  private final class Recorder implements Changes {
    private final Map<String, Long> orders = new HashMap<>();

    @Override
    public void published(Version version) {
      published.add(version);
    }

    @Override
    public void ordered(String volume, long order, long piece) {
      assertThat(order)
          .as("the next order to " + volume)
          .isEqualTo(orders.merge(volume, 1L, Long::sum));
      ordered.add(piece);
    }

    @Override
    public void moving(Move move) {
      moves.add(move);
    }

    @Override
    public void freed(long piece) {
      freed.add(piece);
    }

    @Override
    public void ended(String putId) {}

    @Override
    public void madeWay() {
      waysMade++;
    }
  }

  /** It has one volume, and keeps two versions of a key. */
  Store(long pages) {
    this(pages, 1);
  }

  Store(long pages, int replication) {
    this(pages, replication, Records.FORMAT);
  }

  Store(long pages, int replication, int format) {
    start(2, replication, format);
    register(POOL.volume(), 1, pages);
  }

  void start(int keepVersions, int replication, int format) {
    var settings =
        new Settings(
            keepVersions, OPEN_TIMEOUT_MILLIS, replication, REPAIR_MILLIS, LOST_MILLIS, true);
    apply(new Command.Start("store", settings, format)).orThrow();
  }

  static KeyName keyNamed(String name) {
    return new KeyName("default", name);
  }

  static StoreException assertRefused(ErrorCode code, ThrowingCallable call, String... words) {
    StoreException refusal = catchThrowableOfType(StoreException.class, call);
    assertThat(refusal).as("a refusal with %s", code).isNotNull();
    assertThat(refusal.code()).as(refusal.getMessage()).isEqualTo(code);
    for (String word : words) {
      assertThat(refusal).hasMessageContaining(word);
    }
    return refusal;
  }

  String newId() {
    return "id-" + ++lastId;
  }

  Outcome apply(Command command) {
    return catalog.apply(command, nowMillis);
  }

  void register(String volume, long incarnation, long pages) {
    register(volume, incarnation, pages, "", 0, List.of());
  }

  void register(
      String volume,
      long incarnation,
      long pages,
      String node,
      long diskPages,
      List<Long> holding) {
    var memory = new TreeMap<>(Map.of("", pages * PAGE));
    var spec = new VolumeSpec(volume, incarnation, "", node, "", false, memory, diskPages * PAGE);
    apply(new Command.Register(spec, holding, holding)).orThrow();
  }

  /** The volume has the pieces of these puts on its disk. */
  void written(String volume, Attempt... puts) {
    List<Long> pieces = Stream.of(puts).map(put -> put.piece().id()).toList();
    apply(new Command.Written(volume, catalog.volume(volume).incarnation(), pieces)).orThrow();
  }

  /** Whether a catalog that is restored from this one's snapshot has the same state. */
  boolean survivesASnapshot() {
    var saved = new ArrayList<Part>();
    SnapshotWriter.write(catalog, saved::add);
    return afterRestoring(saved).equals(saved);
  }

  /** The parts of a catalog that is restored from those. */
  List<Part> afterRestoring(List<Part> saved) {
    var restored = new Catalog(new Recorder());
    saved.forEach(new SnapshotReader(restored));
    var again = new ArrayList<Part>();
    SnapshotWriter.write(restored, again::add);
    return again;
  }

  void away(String volume, long incarnation) {
    apply(new Command.Away(volume, incarnation)).orThrow();
  }

  void retract(KeyName key, String writer) {
    apply(new Command.Retract(newId(), key, writer, 1)).orThrow();
  }

  void pass(long millis) {
    nowMillis += millis;
    apply(new Command.Tick()).orThrow();
  }

  Attempt lone(long pages) {
    return new Attempt(this, Writer.LONE, Shard.whole(pages));
  }

  /** One of two ranks that hold a page each. */
  Attempt rank(int rank) {
    return rank(rank, 2);
  }

  Attempt rank(int rank, int size) {
    return new Attempt(this, new Writer("run", rank, size), new Shard("w", size, rank, 1));
  }

  /** Both ranks put the step. Returns the number of the version. */
  long putStep(long step) {
    rank(0).step(step).put();
    return rank(1).step(step).put();
  }

  void delete(KeyName key) {
    apply(new Command.Delete(newId(), List.of(key), true)).orThrow();
  }

  void pin(long version, boolean pinned) {
    apply(new Command.Pin(newId(), KEY, version, pinned)).orThrow();
  }

  Version newest() {
    return catalog.locate(KEY, OptionalLong.empty());
  }

  List<Long> numbers() {
    return catalog.versions(KEY).stream().map(Version::number).toList();
  }

  long freePages() {
    return catalog.freeBytes(POOL) / PAGE;
  }
}
