package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;

import com.google.protobuf.ByteString;
import io.torchstore.controller.placement.Hints;
import io.torchstore.protocol.layout.BlobId;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;

/** One writer's put: set up, then taken through its commands. A refusal is thrown. */
final class Attempt {
  final String id;
  private final Store store;
  private Writer writer;
  private Shard shard;
  private KeyName key = KEY;
  private OptionalLong step = OptionalLong.empty();
  private String metadata = "";
  private long ttlMillis;
  private boolean durable;
  private Hints hints = new Hints(Set.of(), "", "", "", false, false);
  private boolean sendsBlobs = true;
  private Optional<Offer> offer = Optional.empty();
  private Checksums checksums = Checksums.NONE;
  private Instance instance = Instance.UNKNOWN;
  private boolean rollback;
  private String follows = "";
  private boolean more;
  private Outcome.Opened opened;

  Attempt(Store store, Writer writer, Shard shard) {
    this.id = store.newId();
    this.store = store;
    this.writer = writer;
    this.shard = shard;
  }

  Attempt key(KeyName key) {
    this.key = key;
    return this;
  }

  Attempt run(String run) {
    writer = new Writer(run, writer.rank(), writer.size());
    return this;
  }

  Attempt by(String process) {
    return by(process, 0);
  }

  Attempt by(String process, long ageMillis) {
    return by(new Instance(process, OptionalLong.of(ageMillis), ""));
  }

  Attempt by(Instance instance) {
    this.instance = instance;
    return this;
  }

  Attempt rollingBack() {
    rollback = true;
    return this;
  }

  Attempt more() {
    more = true;
    return this;
  }

  /** The same writer's next piece, which has all of an entry of one page. */
  Attempt next(String entry) {
    var next = new Attempt(store, writer, new Shard(entry, 1, 0, 1)).by(instance);
    next.step = step;
    next.follows = id;
    return next;
  }

  Attempt checksums(Checksums checksums) {
    this.checksums = checksums;
    return this;
  }

  Attempt step(long step) {
    this.step = OptionalLong.of(step);
    return this;
  }

  Attempt holding(Shard shard) {
    this.shard = shard;
    return this;
  }

  Attempt metadata(String metadata) {
    this.metadata = metadata;
    return this;
  }

  Attempt ttlMillis(long ttlMillis) {
    this.ttlMillis = ttlMillis;
    return this;
  }

  Attempt durable() {
    durable = true;
    return this;
  }

  Attempt near(String volume) {
    hints = new Hints(Set.of(volume), "", "", "", false, false);
    return this;
  }

  Attempt offeredBy(String writerId, Checksums.Sample... samples) {
    var spec = new VolumeSpec(writerId, 1, "", "", "", false, new TreeMap<>(), 0);
    offer = Optional.of(new Offer(spec, ByteString.copyFromUtf8("handle"), ByteString.EMPTY, id));
    checksums = new Checksums.Samples(List.of(samples));
    return this;
  }

  Attempt withoutBlobs() {
    sendsBlobs = false;
    return this;
  }

  Put identity() {
    return new Put(id, key, writer, step, follows, more);
  }

  /** Each attempt is its own client. */
  Outcome tryOpen() {
    List<ByteString> blobs = sendsBlobs ? List.of(shard.schema, shard.layout) : List.of();
    Outcome outcome =
        store.apply(
            new Command.Open(
                identity(),
                instance,
                rollback,
                id,
                BlobId.of(shard.layout),
                blobs,
                0,
                metadata,
                ttlMillis,
                durable,
                hints,
                offer,
                checksums,
                Optional.empty()));
    if (outcome instanceof Outcome.Opened success) {
      opened = success;
    }
    return outcome;
  }

  Attempt open() {
    tryOpen().orThrow();
    return this;
  }

  Outcome trySeal(boolean held, Checksums.Sample... samples) {
    return store.apply(
        new Command.Seal(
            id,
            piece().id(),
            held,
            samples.length == 0 ? checksums : new Checksums.Samples(List.of(samples))));
  }

  Attempt seal(Checksums.Sample... samples) {
    trySeal(true, samples).orThrow();
    return this;
  }

  /** Opens and seals, and returns the number of the version. */
  long put() {
    return open().seal().version();
  }

  void abandon() {
    store.apply(new Command.Abandon(identity(), instance)).orThrow();
  }

  void die() {
    store.apply(new Command.ClientGone(id)).orThrow();
  }

  long version() {
    return opened.version();
  }

  Piece piece() {
    return opened.piece();
  }
}
