package io.torchstore.transport.ucx;

import static java.util.Objects.requireNonNull;
import static org.openucx.jucx.ucs.UcsConstants.MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA;
import static org.openucx.jucx.ucs.UcsConstants.MEMORY_TYPE.UCS_MEMORY_TYPE_HOST;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Sizes;
import io.torchstore.wire.UcxHandle;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.UcxException;
import org.openucx.jucx.ucp.UcpContext;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpMemMapParams;
import org.openucx.jucx.ucp.UcpMemory;
import org.openucx.jucx.ucp.UcpRemoteKey;
import org.openucx.jucx.ucp.UcpRequest;
import org.openucx.jucx.ucp.UcpRequestParams;

/** Gets and puts by an RDMA device, in which the peer's processor has no part. */
record Verbs(UcpContext context, ByteString server, String port) implements Wire {
  @Override
  public int operationBytes() {
    return 8 << 20;
  }

  @Override
  public int windowBytes() {
    return 128 << 20;
  }

  @Override
  public Registration register(Local range, boolean lasts) {
    var params = new UcpMemMapParams().setAddress(range.address()).setLength(range.sizeBytes());
    try {
      UcpMemory memory = context.memoryMap(params.setMemoryType(typeOf(range)));
      ByteString key = ByteString.copyFrom(memory.getRemoteKeyBuffer());
      if (!namesANic(key)) {
        memory.deregister();
        throw Library.unavailable("no NIC could register that memory");
      }
      var handle =
          UcxHandle.newBuilder()
              .setWorker(server)
              .setPort(port)
              .setKey(key)
              .setAddress(range.address())
              .setSizeBytes(range.sizeBytes());
      return new Registration(handle.build(), memory, memory::deregister);
    } catch (UcxException refused) {
      String size = Sizes.format(range.sizeBytes());
      throw Library.cannot("register " + size + ", for which `ulimit -l` may be too low", refused);
    }
  }

  /**
   * UCX succeeds with none, and then imitates each get. A key has a bitmap of memory domains and a
   * byte for the memory's type, and then for each domain a length and a key, which only a NIC's
   * has.
   */
  static boolean namesANic(ByteString key) {
    int domains = Long.bitCount(key.asReadOnlyByteBuffer().getLong());
    return IntStream.range(0, domains).anyMatch(each -> key.byteAt(Long.BYTES + 1 + each) != 0);
  }

  private static int typeOf(Local range) {
    return range.onGpu() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
  }

  @Override
  public Progress start(Operation operation, UcpEndpoint endpoint, @Nullable UcpRemoteKey key) {
    Local local = operation.local();
    var params = new UcpRequestParams().setMemoryType(typeOf(local));
    Registration lasting = local.lasting();
    // A registration that has been closed has no id.
    if (lasting != null && requireNonNull(lasting.memory()).getNativeId() != null) {
      params.setMemoryHandle(lasting.memory());
    }
    long there = operation.remote().getAddress() + operation.offset();
    var started = new Requests();
    try {
      if (operation.puts()) {
        started.all.add(
            endpoint.putNonBlocking(local.address(), local.sizeBytes(), there, key, null, params));
        // A put completes when its bytes have left.
        started.all.add(endpoint.flushNonBlocking(null));
      } else {
        started.all.add(
            endpoint.getNonBlocking(there, key, local.address(), local.sizeBytes(), null, params));
      }
    } catch (UcxException _) {
      started.lose();
    }
    return started;
  }

  private static final class Requests implements Progress {
    final List<UcpRequest> all = new ArrayList<>();
    private boolean isLost;

    @Override
    public Status status() {
      if (!all.stream().allMatch(UcpRequest::isCompleted)) {
        return Status.UNDER_WAY;
      }
      boolean failed = isLost || all.stream().anyMatch(request -> request.getStatus() != 0);
      return failed ? Status.FAILED : Status.LANDED;
    }

    @Override
    public boolean abandon() {
      return false;
    }

    /** UCX fails the requests, but may pass a flush as done. */
    @Override
    public void lose() {
      isLost = true;
    }
  }
}
