package io.torchstore.client;

import static io.torchstore.client.Checks.label;
import static io.torchstore.client.TorchStoreException.invalid;

import com.google.common.primitives.Longs;
import io.torchstore.client.Holdings.Held;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.plan.Contents;
import io.torchstore.protocol.plan.Element;
import io.torchstore.protocol.plan.Part;
import io.torchstore.protocol.plan.Planner;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Located;
import java.lang.foreign.SegmentAllocator;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.function.Function;

/** One get: locates a version, checks the destination against it, and reads. */
final class GetCall {
  private final Connection connection;
  private final String key;
  private final GetOptions options;
  private final Call call;

  GetCall(Connection connection, String key, GetOptions options, Call call) {
    this.connection = connection;
    this.key = key;
    this.options = options;
    this.call = call;
  }

  Description describe() {
    return withVersion(GetCall::description);
  }

  private static Description description(Located located, Contents contents) {
    return new Description(
        Version.of(located.getVersion()),
        contents.isStateDict(),
        contents.forms().entrySet().stream()
            .map(entry -> Description.Entry.of(entry.getKey(), entry.getValue()))
            .toList(),
        contents.attachment());
  }

  Version stream(Function<Description, ChunkHandler> sinkFor) {
    return withVersion((located, contents) -> {
      try (var reading = new Reading(connection, key, located, call)) {
        reading.holdAll();
        call.touched = true;
        ChunkHandler sink = sinkFor.apply(description(located, contents));
        new Chunks(contents.forms())
            .forEach(
                connection,
                call,
                batch -> {
                  reading.run(new Planner(contents, batch.parts()));
                  batch.showTo(sink);
                });
      }
      return Version.of(located.getVersion());
    });
  }

  Version into(Map<String, ? extends Value> destinations, boolean isStateDict) {
    var holdings = new Holdings(destinations, true);
    holdings.await(options.stream, call);
    return withVersion((located, contents) -> {
      checkKind(contents, isStateDict);
      checkNames(contents.forms(), holdings.byName());
      read(located, contents, holdings);
      return Version.of(located.getVersion());
    });
  }

  Map<String, Tensor> anew(SegmentAllocator allocator, boolean isStateDict) {
    // An arena takes nothing back, so a second try reuses what the first one took.
    var made = new HashMap<Contents, Map<String, Tensor>>();
    return withVersion((located, contents) -> {
      checkKind(contents, isStateDict);
      Map<String, Tensor> tensors =
          made.computeIfAbsent(contents, _ -> allocate(contents, allocator));
      try {
        read(located, contents, new Holdings(tensors, true));
      } finally {
        call.touched = false;
      }
      return Collections.unmodifiableMap(tensors);
    });
  }

  /** Locates again if the version goes before the destination is touched. */
  private <T> T withVersion(BiFunction<Located, Contents, T> use) {
    for (long evicted = 0; ; ) {
      Located located = connection.controller.locate(key, options.version, call);
      try {
        return use.apply(located, connection.blobs.contentsOf(located, call));
      } catch (StoreException failure) {
        long number = located.getVersion().getNumber();
        if (failure.code() != ErrorCode.VERSION_EVICTED || number == evicted || call.touched) {
          throw failure;
        }
        call.check();
        evicted = number;
      }
    }
  }

  private static Map<String, Tensor> allocate(Contents contents, SegmentAllocator allocator) {
    var byTie = new HashMap<List<Contents.Slot>, Tensor>();
    var tensors = new LinkedHashMap<String, Tensor>();
    contents
        .forms()
        .forEach((name, form) -> {
          if (!form.isObject()) {
            var dtype = new DType(form.dtype(), form.elementBytes());
            tensors.put(
                name,
                byTie.computeIfAbsent(
                    contents.slotsOf(name),
                    _ -> Tensor.allocate(allocator, dtype, Longs.toArray(form.shape()))));
          }
        });
    return tensors;
  }

  private void read(Located located, Contents contents, Holdings holdings) {
    // Of names on one tensor the last is loaded, which is where loading each in turn would end.
    var lastNames = new LinkedHashMap<List<Part>, String>();
    holdings
        .byName()
        .forEach((name, held) -> {
          if (contents.forms().containsKey(name)) {
            lastNames.put(held.parts(), name);
          }
        });
    var parts = new LinkedHashMap<String, List<Part>>();
    lastNames.forEach((held, name) -> parts.put(name, held));
    try (var reading = new Reading(connection, key, located, call)) {
      reading.run(new Planner(contents, parts));
    }
    connection.reports.loaded(located);
  }

  private static void checkKind(Contents contents, boolean isStateDict) {
    if (contents.isStateDict() != isStateDict) {
      throw invalid(
          isStateDict
              ? "it was not put as a state dict: call get()"
              : "it is a state dict: call getStateDict()");
    }
    if (!isStateDict && contents.forms().values().stream().anyMatch(Form::isObject)) {
      throw invalid("it is a Python object, which only Python can load");
    }
  }

  private void checkNames(Map<String, Form> stored, Map<String, Held> wanted) {
    Naming.check(stored, wanted, options.subset);
    wanted.forEach((name, held) -> {
      Form form = stored.get(name);
      if (form != null) {
        checkEntry(name, form, held);
      }
    });
  }

  private static void checkEntry(String name, Form form, Held held) {
    if (form.isObject()) {
      throw invalid(label(name) + " is a Python object, so it cannot fill a tensor");
    }
    if (!form.shape().equals(held.shape())) {
      throw invalid(
          "%s has shape %s, and its destination has %s"
              .formatted(label(name), form.shape(), held.shape()));
    }
    Element stored = Element.of(form);
    if (!stored.equals(held.element()) && !(stored.isCastable() && held.element().isCastable())) {
      throw invalid(
          "%s is %s, and its destination is %s. Only float16, bfloat16, float32 and float64 are cast."
              .formatted(label(name), form.dtype(), held.element().dtype()));
    }
  }
}
