package io.torchstore.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import io.torchstore.client.Holdings.Held;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.layout.Schema;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Element;
import io.torchstore.protocol.plan.Part;
import io.torchstore.transport.copy.Copier;
import io.torchstore.wire.Sample;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.zip.CRC32;

/**
 * Checksums of a few elements of shards, by which ranks that claim one box are compared. Python's
 * samples.py takes the same ones.
 */
final class Samples {
  private static final int ELEMENTS = 64;
  private static final int DOUBLINGS = 7;
  private static final int SLOT_BYTES = ELEMENTS * 16;

  private record Sampled(long order, int node, int box, Part part) {}

  private Samples() {}

  /** Of a large state dict it takes the boxes whose names hash lowest. */
  static List<Sample> take(Schema schema, Holdings holdings, Copier copier) {
    var all = new ArrayList<Sampled>();
    for (int node = 0; node < schema.nodeCount(); node++) {
      Held held = holdings.byName().get(schema.name(node));
      if (schema.formOf(node) != Schema.CONTAINER && held != null && held.asserted()) {
        long order = crc32(UTF_8.encode(schema.name(node)));
        for (int box = 0; box < held.parts().size(); box++) {
          all.add(new Sampled(order, node, box, held.parts().get(box)));
        }
      }
    }
    List<Sampled> chosen =
        all.stream()
            .sorted(Comparator.comparingLong(Sampled::order))
            .limit(Limits.SAMPLES)
            .toList();
    var copies = new ArrayList<Copy>();
    for (Sampled each : chosen) {
      Element stored = Element.of(schema.forms().get(schema.formOf(each.node)));
      copies.add(gridOf(each.part, stored, (long) copies.size() * SLOT_BYTES));
    }
    ByteString slots = copier.pack(copies, chosen.size() * SLOT_BYTES);
    var samples = new ArrayList<Sample>();
    for (Sampled each : chosen) {
      int at = samples.size() * SLOT_BYTES;
      int checksum = (int) crc32(slots.substring(at, at + SLOT_BYTES).asReadOnlyByteBuffer());
      samples.add(
          Sample.newBuilder().setNode(each.node).setBox(each.box).setChecksum(checksum).build());
    }
    return samples;
  }

  /** Evenly spaced indices along each dimension, whose counts double in turn. */
  private static Copy gridOf(Part part, Element stored, long offset) {
    List<Long> sizes = part.box().sizes();
    long[] counts = new long[sizes.size()];
    Arrays.fill(counts, 1);
    long total = 1;
    for (int turn = 0; turn < DOUBLINGS * counts.length; turn++) {
      int d = turn % counts.length;
      long more = Math.min(2 * counts[d], sizes.get(d));
      if (total / counts[d] * more <= ELEMENTS) {
        total = total / counts[d] * more;
        counts[d] = more;
      }
    }
    var dims = new ArrayList<Copy.Dim>();
    for (int d = 0; d < counts.length; d++) {
      long step = (sizes.get(d) - 1) / Math.max(counts[d] - 1, 1);
      total /= counts[d];
      dims.add(
          new Copy.Dim(counts[d], total * stored.sizeBytes(), step * part.strideBytes().get(d)));
    }
    return Copy.of(
        dims, new Copy.End(stored, offset), new Copy.End(part.element(), 0), part.block());
  }

  private static long crc32(ByteBuffer bytes) {
    var crc = new CRC32();
    crc.update(bytes);
    return crc.getValue();
  }
}
