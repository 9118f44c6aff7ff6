package io.torchstore.controller.simulation;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** Carries messages in any order. While it is faulty it loses some and repeats others. */
final class Network {
  /** A process. One that is paused takes no message, and finds them all waiting when it resumes. */
  static class Host {
    boolean paused;
  }

  private record Message(Host to, Runnable arrive, boolean repeats) {}

  final Random random;
  boolean faulty = true;
  private final List<Message> inFlight = new ArrayList<>();

  Network(long seed) {
    random = new Random(seed * 0x9E3779B97F4A7C15L);
  }

  boolean oneIn(int cases) {
    return random.nextInt(cases) == 0;
  }

  <T> T any(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  boolean loses() {
    return faulty && oneIn(25);
  }

  void send(Host to, Runnable arrive) {
    if (!loses()) {
      inFlight.add(new Message(to, arrive, true));
    }
  }

  /** For what is tied to one connection, and so arrives late at worst. */
  void sendOnce(Host to, Runnable arrive) {
    inFlight.add(new Message(to, arrive, false));
  }

  boolean isQuiet() {
    return inFlight.isEmpty();
  }

  /** Mostly the latest, so that a few are very late. */
  void deliverOne() {
    if (inFlight.isEmpty()) {
      return;
    }
    int size = inFlight.size();
    int place = size - 1 - random.nextInt(oneIn(8) ? size : Math.min(size, 4));
    Message message = inFlight.remove(place);
    if (message.to.paused || (faulty && message.repeats && oneIn(20))) {
      inFlight.addFirst(message);
    }
    if (!message.to.paused) {
      message.arrive.run();
    }
  }
}
