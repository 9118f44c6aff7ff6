package io.torchstore.controller.meeting;

import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/**
 * Lets a group's ranks exchange a few bytes. Owns the ranks that are waiting. A meeting holds only
 * while all are in it at once, so none is told of a meeting that another has given up on. Nothing
 * is logged: ranks that lose the controller meet again.
 */
public final class Meetings {
  private static final int ABSENT_NAMED = 8;

  private record Topic(KeyName key, String name, String run, int size) {}

  /** One rank's place in a meeting. */
  public final class Arrival {
    private final CompletableFuture<List<ByteString>> words = new CompletableFuture<>();
    private final Topic topic;
    private final int rank;
    private final ByteString word;

    private Arrival(Topic topic, int rank, ByteString word) {
      this.topic = topic;
      this.rank = rank;
      this.word = word;
    }

    /** What each rank said, or a refusal once this one has left. */
    public CompletableFuture<List<ByteString>> words() {
      return words;
    }

    /** Gives up, unless the meeting has been held. */
    public void leave() {
      synchronized (Meetings.this) {
        SortedMap<Integer, Arrival> arrivals = waiting.getOrDefault(topic, new TreeMap<>());
        List<Integer> absent =
            IntStream.range(0, topic.size)
                .filter(other -> !arrivals.containsKey(other))
                .limit(ABSENT_NAMED)
                .boxed()
                .toList();
        if (arrivals.remove(rank, this) && arrivals.isEmpty()) {
          waiting.remove(topic);
        }
        words.completeExceptionally(
            new StoreException(
                ErrorCode.DEADLINE_EXCEEDED,
                "ranks %s of the group did not arrive in time".formatted(absent)));
      }
    }
  }

  private final Map<Topic, SortedMap<Integer, Arrival>> waiting = new HashMap<>();

  record Waiting(KeyName key, int size, List<Integer> ranks) {}

  synchronized List<Waiting> waiting() {
    return waiting.entrySet().stream()
        .map(each ->
            new Waiting(
                each.getKey().key, each.getKey().size, List.copyOf(each.getValue().keySet())))
        .toList();
  }

  /** Sends away all that wait under that key. */
  synchronized void refuse(KeyName key, String cause) {
    waiting.forEach((topic, arrivals) -> {
      if (topic.key.equals(key)) {
        arrivals
            .values()
            .forEach(arrival -> arrival.words.completeExceptionally(StoreException.invalid(cause)));
      }
    });
    waiting.keySet().removeIf(topic -> topic.key.equals(key));
  }

  /** A rank that has already arrived, as after a lost connection, gives up its earlier place. */
  public synchronized Arrival join(KeyName key, String name, Writer member, ByteString word) {
    var topic = new Topic(key, name, member.run(), member.size());
    var arrival = new Arrival(topic, member.rank(), word);
    SortedMap<Integer, Arrival> arrivals = waiting.computeIfAbsent(topic, _ -> new TreeMap<>());
    Arrival earlier = arrivals.put(member.rank(), arrival);
    if (earlier != null) {
      earlier.words.completeExceptionally(
          StoreException.invalid(
              "another caller came as rank %d of the group".formatted(member.rank())));
    }
    if (arrivals.size() == member.size()) {
      waiting.remove(topic);
      List<ByteString> words = arrivals.values().stream().map(each -> each.word).toList();
      arrivals.values().forEach(each -> each.words.complete(words));
    }
    return arrival;
  }
}
