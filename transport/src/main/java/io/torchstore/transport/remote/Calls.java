package io.torchstore.transport.remote;

import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import java.time.Duration;

/** Makes unary calls to one peer. */
public interface Calls extends AutoCloseable {
  /** One attempt. A refusal is thrown as it came, and no answer in time as UNAVAILABLE. */
  <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Duration timeout);

  @Override
  void close();
}
