package io.torchstore.transport.local;

import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import java.security.SecureRandom;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongFunction;

/** The descriptors that clients get on a volume's Unix socket, each in return for its handle. */
public final class Descriptors {
  private static final SecureRandom RANDOM = new SecureRandom();

  private final Map<ByteString, Integer> byHandle = new ConcurrentHashMap<>();

  /** The handle is made around an id that cannot be guessed, so only who was given it has it. */
  public ByteString add(int descriptor, LongFunction<Message> withId) {
    ByteString handle = withId.apply(RANDOM.nextLong() | 1).toByteString();
    byHandle.put(handle, descriptor);
    return handle;
  }

  public OptionalInt find(byte[] handle) {
    Integer descriptor = byHandle.get(ByteString.copyFrom(handle));
    return descriptor == null ? OptionalInt.empty() : OptionalInt.of(descriptor);
  }
}
