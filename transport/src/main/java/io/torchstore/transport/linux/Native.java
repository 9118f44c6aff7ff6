package io.torchstore.transport.linux;

import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.util.Objects.requireNonNull;

import com.google.common.base.Ascii;
import com.google.common.collect.Maps;
import com.google.common.io.Resources;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * The functions of the native library, which native/src/torchstore.h describes. Each takes words
 * and returns one, so that start-up links one downcall.
 */
public enum Native {
  DELTA_ENCODE,
  DELTA_APPLY,
  MEMORY_FILE,
  OPEN_READ_ONLY,
  CLOSE,
  RESERVE,
  MAP,
  UNMAP,
  USE_HUGE_PAGES,
  DROP_CACHED_PAGES,
  SET_VARIABLE,
  EXIT,
  DESCRIBE,
  LISTEN,
  CONNECT,
  ACCEPT,
  SHUT_DOWN,
  SEND_PACKET,
  RECEIVE_PACKET,
  UCX_LOAD;

  private static final int MOST_ARGUMENTS = 6;
  private static final long CLOSE_ON_EXEC = 1;

  private static final MethodHandle WORDS =
      Linker.nativeLinker()
          .downcallHandle(
              FunctionDescriptor.of(
                  JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG));

  private static final Map<Native, MemorySegment> FUNCTIONS = load();

  /** From a file in memory, so that no folder need be writable, or let programs run. */
  private static Map<Native, MemorySegment> load() {
    String machine = System.getProperty("os.arch").replace("amd64", "x86_64");
    try (var arena = Arena.ofConfined()) {
      MemorySegment create = Linker.nativeLinker().defaultLookup().findOrThrow("memfd_create");
      long name = arena.allocateFrom("libtorchstore").address();
      String file = "/proc/self/fd/" + (int) invoke(create, name, CLOSE_ON_EXEC);
      URL library = Resources.getResource(Native.class, "libtorchstore-" + machine + ".so");
      Files.write(Path.of(file), Resources.toByteArray(library));
      SymbolLookup symbols = SymbolLookup.libraryLookup(file, Arena.global());
      return Maps.toMap(
          List.of(values()), each -> symbols.findOrThrow("ts_" + Ascii.toLowerCase(each.name())));
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  /** Makes the call, and throws if it gives an errno. */
  public long call(long... arguments) {
    long result = attempt(arguments);
    if (result < 0) {
      var text = MemorySegment.ofAddress(DESCRIBE.attempt(-result)).reinterpret(Integer.MAX_VALUE);
      throw new UncheckedIOException(new IOException(this + " failed: " + text.getString(0)));
    }
    return result;
  }

  public long attempt(long... arguments) {
    return invoke(requireNonNull(FUNCTIONS.get(this)), arguments);
  }

  private static long invoke(MemorySegment function, long... arguments) {
    long[] a = Arrays.copyOf(arguments, MOST_ARGUMENTS);
    try {
      return (long) WORDS.invokeExact(function, a[0], a[1], a[2], a[3], a[4], a[5]);
    } catch (Throwable impossible) {
      throw new LinkageError("libtorchstore", impossible);
    }
  }
}
