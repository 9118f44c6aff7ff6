package io.torchstore.transport.linux;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.util.Arrays;

/**
 * The Linux x86-64 system calls that the JDK does not offer. All go through {@code syscall(2)}, so
 * that start-up links one downcall.
 */
enum Libc {
  OPEN(2),
  CLOSE(3),
  MMAP(9),
  MUNMAP(11),
  MADVISE(28),
  SOCKET(41),
  CONNECT(42),
  SENDMSG(46),
  RECVMSG(47),
  RECVFROM(45),
  SHUTDOWN(48),
  BIND(49),
  LISTEN(50),
  SETSOCKOPT(54),
  FCNTL(72),
  FTRUNCATE(77),
  FCHMOD(91),
  FADVISE64(221),
  EXIT_GROUP(231),
  ACCEPT4(288),
  MEMFD_CREATE(319);

  private static final int EINTR = 4;
  private static final MethodHandle SYSCALL =
      Linker.nativeLinker()
          .downcallHandle(
              Linker.nativeLinker().defaultLookup().findOrThrow("syscall"),
              FunctionDescriptor.of(
                  JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG,
                  JAVA_LONG),
              Linker.Option.firstVariadicArg(1),
              Linker.Option.captureCallState("errno"));

  private final long number;

  Libc(long number) {
    this.number = number;
  }

  /** Makes the call, and throws if it fails. */
  long call(long... arguments) {
    long result = attempt(arguments);
    if (result < 0) {
      throw new UncheckedIOException(new IOException(this + " failed with errno " + -result));
    }
    return result;
  }

  /** Makes the call, and returns its result or the negated errno. */
  long attempt(long... arguments) {
    long[] a = Arrays.copyOf(arguments, 6);
    try (var arena = Arena.ofConfined()) {
      MemorySegment state = arena.allocate(Linker.Option.captureStateLayout());
      while (true) {
        long result = (long) SYSCALL.invokeExact(state, number, a[0], a[1], a[2], a[3], a[4], a[5]);
        int errno = state.get(JAVA_INT, 0);
        if (result != -1 || errno != EINTR) {
          return result == -1 ? -errno : result;
        }
      }
    } catch (Throwable impossible) {
      throw new LinkageError("syscall", impossible);
    }
  }
}
