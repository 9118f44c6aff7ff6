package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;

import io.torchstore.client.Description;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;

/**
 * A model's tensor, and the parts that hold each of its elements once.
 *
 * @param parts none of them empty
 */
record WholeTensor(Description.Entry entry, List<Part> parts) {
  /** No file gives the whole's shape, so it is the least that holds all the parts. */
  static WholeTensor of(List<Part> given) {
    Part first = given.getFirst();
    FileTensor model = first.tensor();
    for (Part each : given) {
      if (each.tensor().type() != model.type()
          || each.tensor().shape().size() != model.shape().size()) {
        throw inBoth(first, each);
      }
    }
    List<Part> parts = given.stream().filter(each -> each.tensor().sizeBytes() > 0).toList();
    checkApart(parts);
    List<Part> bounding = parts.isEmpty() ? given : parts;
    List<Long> shape =
        IntStream.range(0, model.shape().size())
            .mapToObj(
                d -> bounding.stream().mapToLong(each -> each.box().end(d)).max().orElseThrow())
            .toList();
    var whole =
        new WholeTensor(
            new Description.Entry(model.name(), Optional.of(model.type().dtype), shape), parts);
    double elements = shape.stream().mapToDouble(size -> size).reduce(1, (a, b) -> a * b);
    if (parts.stream().mapToLong(each -> each.box().elements()).sum() != elements) {
      throw badInput(
          "%s has a part of tensor \"%s\", and some other part is missing. Give a folder with every"
              + " rank's files, saved with save_distributed=True.",
          first.file().path, model.name());
    }
    return whole;
  }

  private static void checkApart(List<Part> parts) {
    List<Part> sorted =
        parts.stream().sorted(Comparator.comparingLong(WholeTensor::firstRow)).toList();
    for (int index = 0; index < sorted.size(); index++) {
      Part part = sorted.get(index);
      for (Part later : sorted.subList(index + 1, sorted.size())) {
        if (part.box().overlaps(later.box())) {
          throw inBoth(part, later);
        }
        if (firstRow(later) >= part.box().end(0)) {
          break;
        }
      }
    }
  }

  private static long firstRow(Part part) {
    return part.box().offsets().isEmpty() ? 0 : part.box().start(0);
  }

  private static RuntimeException inBoth(Part one, Part other) {
    return badInput(
        "tensor \"%s\" is in both %s and %s, as if they were of two saves",
        one.tensor().name(), one.file().path, other.file().path);
  }

  long sizeBytes() {
    return parts.stream().mapToLong(each -> each.tensor().sizeBytes()).sum();
  }

  void read(long offsetBytes, MemorySegment chunk) throws IOException {
    for (Part each : parts) {
      each.read(entry.shape(), offsetBytes, chunk);
    }
  }
}
