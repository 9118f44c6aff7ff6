package io.torchstore.transport.cuda;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The CUDA driver, by the names that libcuda exports. JCuda cannot be given a caller's pointers and
 * streams, lacks a MIG instance's UUID, and has a cuMemCreate that the driver refuses. On x86-64
 * and AArch64 every integer or pointer argument takes one word and surplus ones are ignored, so one
 * downcall serves all functions.
 */
final class Driver {
  private static final int MOST_ARGUMENTS = 11;
  private static final int NOT_READY = 600;

  private static final Map<String, MemorySegment> FUNCTIONS = new ConcurrentHashMap<>();
  private static final MethodHandle WORDS =
      Linker.nativeLinker()
          .downcallHandle(
              FunctionDescriptor.of(
                  JAVA_INT,
                  Collections.nCopies(MOST_ARGUMENTS, JAVA_LONG).toArray(MemoryLayout[]::new)))
          .asSpreader(long[].class, MOST_ARGUMENTS);

  private Driver() {}

  /** Makes a call that needs no context, and throws if it fails. */
  static void call(String name, long... arguments) {
    check(name, invoke(function(name), arguments));
  }

  /** Makes a call whose first parameter receives its result, and returns that. */
  static long result(Call call, String name, long... arguments) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment result = arena.allocate(JAVA_LONG);
      long[] all = new long[1 + arguments.length];
      all[0] = result.address();
      System.arraycopy(arguments, 0, all, 1, arguments.length);
      call.make(name, all);
      return result.get(JAVA_LONG, 0);
    }
  }

  interface Call {
    void make(String name, long... arguments);
  }

  /**
   * A context belongs to an operating-system thread, so nothing between the push and the pop may
   * park a virtual one. The caller's own context is left as it was.
   */
  static void callIn(long context, String name, long... arguments) {
    check(name, within(context, function(name), arguments));
  }

  static boolean hasHappened(long context, long event) {
    int status = within(context, function("cuEventQuery"), event);
    check("cuEventQuery", status == NOT_READY ? 0 : status);
    return status == 0;
  }

  private static int within(long context, MemorySegment function, long... arguments) {
    MemorySegment pop = function("cuCtxPopCurrent_v2");
    try (var arena = Arena.ofConfined()) {
      long popped = arena.allocate(JAVA_LONG).address();
      call("cuCtxPushCurrent_v2", context);
      int status = invoke(function, arguments);
      invoke(pop, popped);
      return status;
    }
  }

  private static int invoke(MemorySegment function, long... arguments) {
    try {
      return (int) WORDS.invokeExact(function, Arrays.copyOf(arguments, MOST_ARGUMENTS));
    } catch (Throwable impossible) {
      throw new LinkageError("libcuda", impossible);
    }
  }

  /** Throws IllegalArgumentException if there is no driver. */
  private static MemorySegment function(String name) {
    return FUNCTIONS.computeIfAbsent(
        name, _ -> SymbolLookup.libraryLookup("libcuda.so.1", Arena.global()).findOrThrow(name));
  }

  private static void check(String name, int status) {
    if (status == 0) {
      return;
    }
    try (var arena = Arena.ofConfined()) {
      MemorySegment text = arena.allocate(ADDRESS);
      String error =
          invoke(function("cuGetErrorName"), status, text.address()) == 0
              ? text.get(ADDRESS, 0).reinterpret(Integer.MAX_VALUE).getString(0)
              : "CUDA error " + status;
      throw new StoreException(ErrorCode.ERROR_CODE_UNSPECIFIED, name + " gave " + error);
    }
  }
}
