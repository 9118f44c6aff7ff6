package io.torchstore.client;

import static io.torchstore.client.TorchStoreException.invalid;
import static java.util.Objects.requireNonNull;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonParseException;
import com.google.gson.Strictness;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.PlacementHints;
import java.time.Duration;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** How to put. It is immutable: start from {@link #DEFAULT}, and each method gives a new one. */
public final class PutOptions {
  /** A lone writer, which stores each tensor as it is, until it is overwritten. */
  public static final PutOptions DEFAULT = new PutOptions(new Settings());

  /** Changed only before the options that hold it are made. */
  static final class Settings {
    @Nullable Ranks writers;
    @Nullable Long step;
    @Nullable String start;
    boolean rollback;
    NamePatterns mayDiffer = NamePatterns.NONE;
    String metadata = "";
    String attachment = "";
    long ttlMillis;
    boolean durable;
    Casting casting = Casting.NONE;
    long stream;
    @Nullable PlacementHints place;
    @Nullable Duration timeout;
  }

  final Settings settings;

  private PutOptions(Settings settings) {
    this.settings = settings;
  }

  private PutOptions with(Consumer<Settings> change) {
    var next = new Settings();
    next.writers = settings.writers;
    next.step = settings.step;
    next.start = settings.start;
    next.rollback = settings.rollback;
    next.mayDiffer = settings.mayDiffer;
    next.metadata = settings.metadata;
    next.attachment = settings.attachment;
    next.ttlMillis = settings.ttlMillis;
    next.durable = settings.durable;
    next.casting = settings.casting;
    next.stream = settings.stream;
    next.place = settings.place;
    next.timeout = settings.timeout;
    change.accept(next);
    return new PutOptions(next);
  }

  /**
   * Puts as one rank of a group. The version is visible once every rank has put its part. Without a
   * step, each rank's n-th put of the key belongs to one version, and a put that fails on only some
   * ranks has the group's later ones refused.
   */
  public PutOptions withWriters(Ranks writers) {
    return with(next -> next.writers = requireNonNull(writers));
  }

  /**
   * Stores it on that volume or not at all, wherever this process runs.
   *
   * @param gpu the UUID of one of that volume's GPUs, as its status gives it, or empty for host
   *     memory
   */
  public PutOptions withPlace(String volume, String gpu) {
    var place = PlacementHints.newBuilder().setOnlyVolume(volume).addLocalVolumes(volume);
    return with(next -> next.place = place.setGpu(gpu).setOnlyGpu(!gpu.isEmpty()).build());
  }

  /**
   * Names this start of the job, alike on all its ranks and anew for each start. Without it a start
   * is told by its processes, which must then be replaced all together.
   */
  public PutOptions withStart(String start) {
    if (Checks.text("the start's name", start, Limits.KEY_BYTES).isEmpty()) {
      throw invalid("the start's name must not be empty");
    }
    return with(next -> next.start = start);
  }

  /**
   * Lets ranks hold different values of these entries, as of running statistics. Any one rank's is
   * stored. For other entries, ranks that claim the same box and differ are refused.
   *
   * @param patterns names, or patterns as for {@link #withTransferDType}
   */
  public PutOptions withMayDiffer(String... patterns) {
    NamePatterns names = NamePatterns.of(patterns);
    return with(next -> next.mayDiffer = names);
  }

  /**
   * Says that the run has gone back to a checkpoint, so that this put's step may be below its last.
   * Every rank says it, in its first put from there.
   */
  public PutOptions withRollback(boolean rollback) {
    return with(next -> next.rollback = rollback);
  }

  /**
   * Labels the version. Ranks' puts with the same step make one version, and may be retried. A put
   * is refused as {@code SUPERSEDED} if its run's step goes backwards, or if another run has since
   * begun to put steps of the key.
   */
  public PutOptions withStep(long step) {
    return with(next -> next.step = step);
  }

  /**
   * Stores up to 16 MiB of text with the version, which its {@link Description} has. Unlike
   * metadata, no listing carries it. The lowest rank's is kept.
   */
  public PutOptions withAttachment(String text) {
    Checks.text("the attachment", text, Limits.ATTACHMENT_BYTES);
    return with(next -> next.attachment = text);
  }

  /** Stores a JSON object of up to 64 KiB with the version. The lowest rank's is kept. */
  public PutOptions withMetadataJson(String json) {
    Checks.text("the metadata", json, Limits.METADATA_BYTES);
    Gson strict = new GsonBuilder().setStrictness(Strictness.STRICT).create();
    JsonElement parsed;
    try {
      parsed = strict.fromJson(json, JsonElement.class);
    } catch (JsonParseException malformed) {
      parsed = null;
    }
    if (parsed == null || !parsed.isJsonObject() || !json.stripLeading().startsWith("{")) {
      throw invalid("the metadata must be a JSON object, not " + Checks.quoted(json));
    }
    return with(next -> next.metadata = json);
  }

  /** Removes the version this long after its commit, unless it is pinned. */
  public PutOptions withTtl(Duration ttl) {
    boolean never =
        Checks.positive("the ttl", ttl).compareTo(Duration.ofMillis(Limits.TTL_MILLIS)) > 0;
    return with(next -> next.ttlMillis = never ? 0 : Math.max(1, ttl.toMillis()));
  }

  /** Returns only once the bytes are on disk. The store needs a volume with {@code --data-dir}. */
  public PutOptions withDurable(boolean durable) {
    return with(next -> next.durable = durable);
  }

  /**
   * Stores float16, bfloat16, float32 and float64 tensors as one of those, and others as they are.
   *
   * @param keep names of entries that keep their dtype, or patterns with {@code *}, {@code ?} and
   *     {@code [0-9]}, such as {@code *.router.bias}
   */
  public PutOptions withTransferDType(DType dtype, String... keep) {
    Casting casting = Casting.to(dtype, keep);
    return with(next -> next.casting = casting);
  }

  /**
   * Reads device tensors after the work that is queued on this {@code CUstream} or {@code
   * cudaStream_t}, which is of their GPU's primary context. The default is CUDA's default stream.
   */
  public PutOptions withCudaStream(long stream) {
    return with(next -> next.stream = stream);
  }

  /** Takes the place of the client's timeout. */
  public PutOptions withTimeout(Duration timeout) {
    return with(next -> next.timeout = Checks.positive("the timeout", timeout));
  }
}
