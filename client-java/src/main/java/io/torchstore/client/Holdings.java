package io.torchstore.client;

import static io.torchstore.client.TorchStoreException.invalid;
import static java.util.Objects.requireNonNull;

import com.google.common.primitives.Longs;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Element;
import io.torchstore.protocol.plan.Part;
import io.torchstore.transport.cuda.Device;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A caller's values, checked on the caller's thread and fit for any other until it returns. */
final class Holdings {
  record Held(Element element, List<Long> shape, List<Part> parts) {}

  private static final Thread ANOTHER_THREAD = Thread.ofVirtual().unstarted(() -> {});

  private final boolean writable;
  private final Map<String, Held> byName = new LinkedHashMap<>();
  private final Map<Integer, Long> bytesByDevice = new HashMap<>();

  Holdings(Map<String, ? extends Value> values, boolean writable) {
    this.writable = writable;
    values.forEach((name, value) -> {
      var parts = new ArrayList<Part>();
      Shard.boxesOf(value).forEach(box -> parts.add(part(requireNonNull(name), box)));
      List<Long> shape = Longs.asList(value.globalShape());
      byName.put(name, new Held(value.dtype().element(), shape, parts));
    });
  }

  /** Whole tensors that have no memory. Each has an address of its own, so that none is tied. */
  Holdings(Map<String, Form> forms) {
    writable = false;
    forms.forEach((name, form) -> {
      List<Long> zeros = Collections.nCopies(form.shape().size(), 0L);
      var nowhere = new Block(MemorySegment.ofAddress(byName.size()), Block.HOST);
      var whole = new Part(new Box(zeros, form.shape()), Element.of(form), zeros, nowhere);
      List<Part> parts = form.elements() == 0 ? List.of() : List.of(whole);
      byName.put(name, new Held(whole.element(), form.shape(), parts));
    });
  }

  private Part part(String name, Shard.Held held) {
    Tensor tensor = held.tensor();
    Element element = tensor.dtype().element();
    long sizeBytes = held.box().elements() * element.sizeBytes();
    String fault = faultOf(tensor, sizeBytes);
    if (!fault.isEmpty()) {
      throw invalid("%s: %s".formatted(Checks.label(name), fault));
    }
    Block block = tensor.block();
    bytesByDevice.merge(block.device(), sizeBytes, Long::sum);
    if (!block.bytes().isAccessibleBy(ANOTHER_THREAD)) {
      // Only the caller can close a confined arena, and it is in this call.
      MemorySegment bytes = MemorySegment.ofAddress(tensor.address());
      block = new Block(bytes.reinterpret(block.bytes().byteSize()), Block.HOST);
    }
    long[] strides = tensor.strides();
    Arrays.setAll(strides, d -> strides[d] * element.sizeBytes());
    return new Part(held.box(), element, Longs.asList(strides), block);
  }

  private String faultOf(Tensor tensor, long sizeBytes) {
    Block block = tensor.block();
    if (!block.bytes().scope().isAlive()) {
      return "its arena is closed";
    }
    if (!block.bytes().isAccessibleBy(Thread.currentThread())) {
      return "its arena is confined to another thread";
    }
    if (writable && block.bytes().isReadOnly()) {
      return "its segment is read-only, so it cannot be filled";
    }
    if (writable && (block.bytes().byteSize() < sizeBytes || repeats(tensor))) {
      return "its elements share memory, so it cannot be filled";
    }
    if (!block.onHost() && !Device.at(block.device()).owns(block.bytes())) {
      return "0x%x is not memory of GPU %d".formatted(tensor.address(), block.device());
    }
    return "";
  }

  private static boolean repeats(Tensor tensor) {
    long[] shape = tensor.shape();
    long[] strides = tensor.strides();
    for (int d = 0; d < shape.length; d++) {
      if (shape[d] > 1 && strides[d] == 0) {
        return true;
      }
    }
    return false;
  }

  Map<String, Held> byName() {
    return byName;
  }

  /** Of all entries together. */
  long boxCount() {
    return byName.values().stream().mapToLong(held -> held.parts().size()).sum();
  }

  /** The first entry that has a part in that memory. */
  String nameOf(Block block) {
    return byName.entrySet().stream()
        .filter(each -> each.getValue().parts().stream().map(Part::block).anyMatch(block::equals))
        .findFirst()
        .orElseThrow()
        .getKey();
  }

  /** The device that has most of the bytes, or the host. */
  int mainDevice() {
    return bytesByDevice.entrySet().stream()
        .max(Map.Entry.comparingByValue())
        .map(Map.Entry::getKey)
        .orElse(Block.HOST);
  }

  /** Waits for the work that the caller has queued on the tensors' GPUs. */
  void await(long stream, Call call) {
    List<Integer> gpus = bytesByDevice.keySet().stream().filter(d -> d != Block.HOST).toList();
    if (stream != 0 && gpus.size() > 1) {
      throw invalid("a stream belongs to one GPU, and the tensors are on " + gpus);
    }
    gpus.forEach(gpu -> Device.at(gpu).await(stream, call::check));
  }
}
