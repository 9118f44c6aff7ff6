package io.torchstore.transport.ucx;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.linux.Native;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.Arena;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.NativeLibs;
import org.openucx.jucx.UcxException;

/** Loads the host's UCX, and starts its parts with the settings that a JVM needs. */
final class Library {
  /**
   * UCX would take SIGSEGV as it loads, which the JVM raises in its normal work. JUCX gives the
   * signals back, but by then another thread may have died of one.
   */
  private static final Map<String, String> REQUIRED =
      Map.of("UCX_HANDLE_ERRORS", "none", "UCX_DEBUG_SIGNO", "0");

  private static final Map<String, String> DEFAULTS =
      Map.of(
          "UCX_LOG_FILE", "stderr",
          // It would warn that JUCX was built for a later version.
          "UCX_LOG_LEVEL", "error",
          // Each version lacks some of these settings.
          "UCX_WARN_UNUSED_ENV_VARS", "n",
          "UCX_WARN_INVALID_CONFIG", "n",
          // Its caches patch the C library, and keep memory in reach after it is unregistered.
          "UCX_RCACHE_ENABLE", "n",
          "UCX_IB_REG_METHODS", "direct",
          "UCX_MEMTYPE_CACHE", "n",
          // Its imitation of a get that no NIC can make checks no key, and counts as no fallback.
          "UCX_PROTO_EMULATION_ENABLE", "n",
          // Connecting to a host that is cut off would block the progress thread for minutes.
          "UCX_TCP_CONN_NB", "y");

  private Library() {}

  /** Why UCX cannot be loaded, or nothing. */
  static String obstacle() {
    return Loaded.OBSTACLE;
  }

  private static final class Loaded {
    static final String OBSTACLE = withSettings(Loaded::load);

    private static String load() {
      try {
        NativeLibs.load();
        return version() < 113 ? "this host's UCX is older than 1.13" : "";
      } catch (LinkageError missing) {
        return "UCX cannot be loaded (%s)".formatted(missing.getMessage());
      }
    }
  }

  /** Makes a context or a worker. It throws TRANSPORT_UNAVAILABLE, saying what it could not do. */
  static <T> T start(String what, Supplier<T> make) {
    if (!obstacle().isEmpty()) {
      throw unavailable(obstacle());
    }
    try {
      return withSettings(make);
    } catch (UcxException refused) {
      throw cannot(what, refused);
    }
  }

  static StoreException cannot(String what, UcxException refused) {
    return unavailable("UCX cannot %s (%s)".formatted(what, refused.getMessage()));
  }

  static StoreException unavailable(String cause) {
    return new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, cause);
  }

  /** Such as 113 for 1.13. */
  static int version() {
    return (int) Native.UCX_LOAD.attempt();
  }

  /** UCX takes these from the environment alone. Later children of the process see none. */
  private static synchronized <T> T withSettings(Supplier<T> make) {
    Map<String, String> users = System.getenv();
    var ours = new HashMap<>(DEFAULTS);
    ours.keySet().removeAll(users.keySet());
    ours.putAll(REQUIRED);
    ours.forEach(Library::setVariable);
    try {
      return make.get();
    } finally {
      ours.keySet().forEach(name -> setVariable(name, users.get(name)));
    }
  }

  private static void setVariable(String name, @Nullable String value) {
    try (var arena = Arena.ofConfined()) {
      long text = value == null ? 0 : arena.allocateFrom(value).address();
      Native.SET_VARIABLE.call(arena.allocateFrom(name).address(), text);
    }
  }
}
