package io.torchstore.transport.ucx;

import static org.openucx.jucx.ucp.UcpConstants.UCP_AM_SEND_FLAG_EAGER;
import static org.openucx.jucx.ucp.UcpConstants.UCP_AM_SEND_FLAG_REPLY;
import static org.openucx.jucx.ucs.UcsConstants.MEMORY_TYPE.UCS_MEMORY_TYPE_HOST;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import org.openucx.jucx.UcxException;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpRequest;

/** Sends one {@link Loop}'s messages, and owns their memory until UCX is done with it. */
final class Outbox {
  /** With its headers, it fills one of the segments in which UCX receives from a socket. */
  private static final int FRAGMENT_BYTES = (64 << 10) - 128;

  private record Unsent(List<UcpRequest> requests, Arena memory) {}

  private final List<Unsent> unsent = new ArrayList<>();

  /** Copies the data unless it lasts. Returns false if the endpoint has failed. */
  @SuppressWarnings("MustBeClosedChecker") // By tidy.
  boolean send(UcpEndpoint endpoint, Message message, MemorySegment data, boolean lasts) {
    var sending = new Unsent(new ArrayList<>(), Arena.ofConfined());
    unsent.add(sending);
    long size = data.byteSize();
    long address = (lasts ? data : sending.memory.allocate(size).copyFrom(data)).address();
    long fragments = Math.max(1, Math.ceilDiv(size, FRAGMENT_BYTES));
    MemorySegment headers = sending.memory.allocate(fragments * Message.BYTES);
    boolean asks = message.kind() == Message.GET || message.kind() == Message.PUT;
    try {
      for (long i = 0, done = 0; i < fragments; i++, done += FRAGMENT_BYTES) {
        MemorySegment header = headers.asSlice(i * Message.BYTES);
        message.write(header, done);
        sending.requests.add(
            endpoint.sendAmNonBlocking(
                0,
                header.address(),
                Message.BYTES,
                address + done,
                Math.min(FRAGMENT_BYTES, size - done),
                UCP_AM_SEND_FLAG_EAGER | (asks ? UCP_AM_SEND_FLAG_REPLY : 0),
                null,
                UCS_MEMORY_TYPE_HOST));
      }
      return true;
    } catch (UcxException _) {
      return false;
    }
  }

  void tidy() {
    unsent.removeIf(each -> {
      while (!each.requests.isEmpty() && each.requests.getLast().isCompleted()) {
        each.requests.removeLast();
      }
      if (each.requests.isEmpty()) {
        each.memory.close();
      }
      return each.requests.isEmpty();
    });
  }
}
