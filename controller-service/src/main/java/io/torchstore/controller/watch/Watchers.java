package io.torchstore.controller.watch;

import com.google.common.collect.HashMultimap;
import com.google.common.collect.Multimap;
import io.torchstore.controller.catalog.Changes;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.copies.CopyDirectory;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.LongConsumer;

/**
 * Owns those who wait on the catalog: readers, volumes and patient puts. They subscribe inside a
 * read of the catalog, so that no change falls between what they saw and what they are told. Their
 * callbacks run on the catalog's thread and must not block.
 */
public final class Watchers implements Changes {
  /** Takes a volume's orders, in order. One to free a copy has the number 0. */
  public interface Follower {
    void free(long order, long piece);

    void adopt(Move move);
  }

  private record Reader(long after, Consumer<Version> tell) {}

  private final CopyDirectory copies;
  private final LongConsumer onPublished;
  private final Multimap<KeyName, Reader> readers = HashMultimap.create();
  private final Map<String, Follower> followers = new HashMap<>();
  private final Multimap<String, CompletableFuture<Boolean>> writers = HashMultimap.create();
  private CompletableFuture<Boolean> wayMade = new CompletableFuture<>();

  /** {@code onPublished} is given the number of each version that becomes the newest. */
  public Watchers(CopyDirectory copies, LongConsumer onPublished) {
    this.onPublished = onPublished;
    this.copies = copies;
  }

  /** Tells of the key's next newest version above {@code after}. Returns how to withdraw. */
  public synchronized Runnable awaitVersion(KeyName key, long after, Consumer<Version> tell) {
    var reader = new Reader(after, tell);
    readers.put(key, reader);
    return () -> {
      synchronized (this) {
        readers.remove(key, reader);
      }
    };
  }

  /** Completes {@code ended} when the put does. Returns how to withdraw. */
  public synchronized Runnable awaitEnd(String putId, CompletableFuture<Boolean> ended) {
    writers.put(putId, ended);
    return () -> {
      synchronized (this) {
        writers.remove(putId, ended);
      }
    };
  }

  public synchronized boolean isFollowing(String volume) {
    return followers.containsKey(volume);
  }

  /** Replaces the volume's earlier follower. */
  public synchronized void follow(String volume, Follower follower) {
    followers.put(volume, follower);
  }

  /** Returns whether that leaves the volume with no follower. */
  public synchronized boolean unfollow(String volume, Follower follower) {
    followers.remove(volume, follower);
    return !followers.containsKey(volume);
  }

  /** Completes when a refused put next has cause to try again. */
  public synchronized CompletableFuture<Boolean> nextWayMade() {
    return wayMade;
  }

  @Override
  public synchronized void published(Version version) {
    onPublished.accept(version.number());
    returned(version);
  }

  @Override
  public synchronized void returned(Version version) {
    for (Reader reader : List.copyOf(readers.get(version.key()))) {
      if (version.number() > reader.after) {
        readers.remove(version.key(), reader);
        reader.tell.accept(version);
      }
    }
  }

  @Override
  public synchronized void ordered(String volume, long order, long piece) {
    Follower follower = followers.get(volume);
    if (follower != null) {
      follower.free(order, piece);
    }
  }

  @Override
  public synchronized void moving(Move move) {
    Follower follower = followers.get(move.to().volume());
    if (follower != null) {
      follower.adopt(move);
    }
  }

  @Override
  public synchronized void freed(long piece) {
    copies.forget(piece).forEach(volume -> ordered(volume, 0, piece));
  }

  @Override
  public synchronized void ended(String putId) {
    writers.removeAll(putId).forEach(ended -> ended.complete(true));
  }

  @Override
  public synchronized void madeWay() {
    wayMade.complete(true);
    wayMade = new CompletableFuture<>();
  }
}
