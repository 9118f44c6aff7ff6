package io.torchstore.cli.probe;

import com.google.common.util.concurrent.Uninterruptibles;
import io.torchstore.client.TorchStore;
import io.torchstore.client.TorchStoreException;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;

/** Owns the keys that this process puts only to try a store. A signal deletes them too. */
final class ThrowawayKeys {
  /** How long a store that does not answer may hold up the end. */
  private static final Duration AT_EXIT = Duration.ofSeconds(5);

  private static final Map<String, TorchStore> IN_USE = new ConcurrentHashMap<>();
  private static final Semaphore RUNNING = new Semaphore(1);

  static {
    Runtime.getRuntime().addShutdownHook(new Thread(ThrowawayKeys::end));
  }

  private ThrowawayKeys() {}

  static String next(TorchStore store) {
    String key = "torchstore-probe." + UUID.randomUUID();
    unlessEnding(() -> IN_USE.put(key, store));
    return key;
  }

  static void delete(TorchStore store, String key) {
    tryToDelete(key, store);
    unlessEnding(() -> IN_USE.remove(key));
  }

  /** After a signal it never returns, so the command neither puts more nor blames the store. */
  private static void unlessEnding(Runnable change) {
    RUNNING.acquireUninterruptibly();
    change.run();
    RUNNING.release();
  }

  private static void end() {
    RUNNING.acquireUninterruptibly();
    Uninterruptibles.joinUninterruptibly(
        Thread.startVirtualThread(() -> IN_USE.forEach(ThrowawayKeys::tryToDelete)), AT_EXIT);
  }

  private static void tryToDelete(String key, TorchStore store) {
    try {
      store.delete(key);
    } catch (TorchStoreException _) {
      // Its ttl removes it, and the command's own outcome says more.
    }
  }
}
