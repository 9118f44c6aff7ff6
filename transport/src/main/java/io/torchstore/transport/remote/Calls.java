package io.torchstore.transport.remote;

import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.access.Credentials;
import java.time.Duration;

/** Makes unary calls to one peer. */
public interface Calls extends AutoCloseable {
  /** One attempt. A refusal is thrown as it came, and no answer in time as UNAVAILABLE. */
  <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Duration timeout);

  /** What the peer's data port is shown too. */
  default Credentials credentials() {
    return Credentials.NONE;
  }

  @Override
  void close();
}
