package io.torchstore.transport.copy;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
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
 * streams. On x86-64 and AArch64 every integer or pointer argument takes one word and surplus ones
 * are ignored, so one downcall serves all functions but the one that takes a struct.
 */
final class Driver {
  private static final int MOST_ARGUMENTS = 11;
  private static final int IPC_HANDLE_BYTES = 64;
  private static final int LAZY_ENABLE_PEER_ACCESS = 1;
  private static final int NOT_READY = 600;

  private static final Map<String, MemorySegment> FUNCTIONS = new ConcurrentHashMap<>();
  private static final MethodHandle WORDS =
      Linker.nativeLinker()
          .downcallHandle(
              FunctionDescriptor.of(
                  JAVA_INT,
                  Collections.nCopies(MOST_ARGUMENTS, JAVA_LONG).toArray(MemoryLayout[]::new)))
          .asSpreader(long[].class, MOST_ARGUMENTS);
  private static final MethodHandle OPEN_HANDLE =
      Linker.nativeLinker()
          .downcallHandle(
              FunctionDescriptor.of(
                  JAVA_INT,
                  ADDRESS,
                  MemoryLayout.structLayout(
                      MemoryLayout.sequenceLayout(IPC_HANDLE_BYTES, JAVA_BYTE)),
                  JAVA_INT));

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
    MemorySegment function = function(name);
    check(name, within(context, () -> invoke(function, arguments)));
  }

  static boolean hasHappened(long context, long event) {
    MemorySegment function = function("cuEventQuery");
    int status = within(context, () -> invoke(function, event));
    check("cuEventQuery", status == NOT_READY ? 0 : status);
    return status == 0;
  }

  static long openHandle(long context, byte[] handle) {
    String name = "cuIpcOpenMemHandle_v2";
    MemorySegment function = function(name);
    try (var arena = Arena.ofConfined()) {
      MemorySegment address = arena.allocate(JAVA_LONG);
      MemorySegment struct = arena.allocateFrom(JAVA_BYTE, Arrays.copyOf(handle, IPC_HANDLE_BYTES));
      Downcall open =
          () -> (int) OPEN_HANDLE.invokeExact(function, address, struct, LAZY_ENABLE_PEER_ACCESS);
      check(name, within(context, open));
      return address.get(JAVA_LONG, 0);
    }
  }

  private interface Downcall {
    int status() throws Throwable;
  }

  private static int within(long context, Downcall downcall) {
    MemorySegment pop = function("cuCtxPopCurrent_v2");
    try (var arena = Arena.ofConfined()) {
      long popped = arena.allocate(JAVA_LONG).address();
      call("cuCtxPushCurrent_v2", context);
      int status = statusOf(downcall);
      invoke(pop, popped);
      return status;
    }
  }

  private static int invoke(MemorySegment function, long... arguments) {
    long[] words = Arrays.copyOf(arguments, MOST_ARGUMENTS);
    return statusOf(() -> (int) WORDS.invokeExact(function, words));
  }

  private static int statusOf(Downcall downcall) {
    try {
      return downcall.status();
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
