package io.torchstore.transport.ucx;

import static org.openucx.jucx.ucp.UcpConstants.UCP_AM_FLAG_WHOLE_MSG;

import com.google.protobuf.ByteString;
import io.torchstore.wire.UcxHandle;
import java.lang.foreign.MemorySegment;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.ucp.UcpAmData;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpRemoteKey;

/**
 * Gets and puts as active messages, for hosts with no RDMA device. handles.proto says why and how.
 *
 * <p>UCX is given no memory that may be unmapped. So no endpoint has to be closed to end an
 * operation, which over TCP would cut a message short on a connection that UCX goes on using.
 */
final class Messages implements Wire {
  private static final int OPERATION_BYTES = 1 << 20;
  private static final SecureRandom TICKETS = new SecureRandom();

  private record Exposed(MemorySegment bytes, boolean lasts) {}

  private record Received(Message header, MemorySegment data, @Nullable UcpEndpoint sender) {}

  final Outbox answers = new Outbox();
  final Outbox questions = new Outbox();

  private final ByteString server;
  private final Map<Long, Exposed> exposed = new HashMap<>();
  private final Map<Long, Awaited> awaited = new HashMap<>();
  private long lastId;

  Messages(Loop server, Loop caller) {
    this.server = server.address();
    listen(server, this::serve);
    listen(caller, this::receive);
  }

  private static void listen(Loop loop, Consumer<Received> handler) {
    loop.worker()
        .setAmRecvHandler(
            0,
            (header, headerBytes, data, sender) -> {
              if (headerBytes == Message.BYTES && data.isDataValid()) {
                handler.accept(new Received(Message.at(header), bytesOf(data), sender));
              }
              return 0;
            },
            UCP_AM_FLAG_WHOLE_MSG);
  }

  private static MemorySegment bytesOf(UcpAmData data) {
    return MemorySegment.ofAddress(data.getDataAddress()).reinterpret(data.getLength());
  }

  @Override
  public int operationBytes() {
    return OPERATION_BYTES;
  }

  @Override
  public int windowBytes() {
    return 4 * OPERATION_BYTES;
  }

  @Override
  public Registration register(Local memory, boolean lasts) {
    long ticket = TICKETS.nextLong() | 1;
    synchronized (exposed) {
      exposed.put(ticket, new Exposed(memory.bytes(), lasts));
    }
    var handle =
        UcxHandle.newBuilder()
            .setWorker(server)
            .setSizeBytes(memory.sizeBytes())
            .setTicket(ticket)
            .setVersion(Library.version());
    return new Registration(
        handle.build(),
        null,
        () -> {
          synchronized (exposed) {
            exposed.remove(ticket);
          }
        });
  }

  private void serve(Received received) {
    UcpEndpoint sender = received.sender;
    if (sender == null) {
      return;
    }
    Message asked = received.header;
    long start = asked.start();
    long end = asked.end();
    long carried = received.data.byteSize();
    synchronized (exposed) {
      Exposed memory = exposed.get(asked.ticket());
      if (memory == null
          || start < 0
          || start > end
          || end > memory.bytes.byteSize()
          || end - start < carried
          || end - start > OPERATION_BYTES) {
        var refusal = new Message(Message.REFUSED, asked.id(), 0, 0, 0);
        answers.send(sender, refusal, MemorySegment.NULL, true);
      } else if (asked.kind() == Message.GET) {
        var answer = new Message(Message.DATA, asked.id(), 0, start, end);
        answers.send(sender, answer, memory.bytes.asSlice(start, end - start), memory.lasts);
      } else if (asked.kind() == Message.PUT) {
        memory.bytes.asSlice(start).copyFrom(received.data);
        if (start + carried == end) {
          var receipt = new Message(Message.DATA, asked.id(), 0, end, end);
          answers.send(sender, receipt, MemorySegment.NULL, true);
        }
      }
    }
  }

  private void receive(Received received) {
    Awaited answered = awaited.get(received.header.id());
    if (answered == null) {
      return;
    }
    Local local = answered.operation.local();
    long done = received.header.start() - answered.operation.offset();
    long carried = received.data.byteSize();
    if (received.header.kind() != Message.DATA || done < 0 || done > local.sizeBytes() - carried) {
      answered.finish(Status.REFUSED);
      return;
    }
    if (answered.isWanted && !answered.operation.puts()) {
      local.bytes().asSlice(done).copyFrom(received.data);
    }
    if (done + carried == local.sizeBytes()) {
      answered.finish(Status.LANDED);
    }
  }

  @Override
  public Progress start(Operation operation, UcpEndpoint endpoint, @Nullable UcpRemoteKey key) {
    var started = new Awaited(++lastId, operation);
    awaited.put(started.id, started);
    Local local = operation.local();
    var question =
        new Message(
            operation.puts() ? Message.PUT : Message.GET,
            started.id,
            operation.remote().getTicket(),
            operation.offset(),
            operation.offset() + local.sizeBytes());
    MemorySegment data = operation.puts() ? local.bytes() : MemorySegment.NULL;
    if (!questions.send(endpoint, question, data, local.lasting() != null)) {
      started.lose();
    }
    return started;
  }

  private final class Awaited implements Progress {
    final long id;
    final Operation operation;
    boolean isWanted = true;
    private Status status = Status.UNDER_WAY;

    Awaited(long id, Operation operation) {
      this.id = id;
      this.operation = operation;
    }

    void finish(Status outcome) {
      if (awaited.remove(id) != null) {
        status = outcome;
      }
    }

    @Override
    public Status status() {
      return status;
    }

    @Override
    public boolean abandon() {
      isWanted = false;
      return true;
    }

    @Override
    public void lose() {
      finish(Status.FAILED);
    }
  }
}
