package io.torchstore.protocol.layout;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.LayoutProto;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashSet;
import java.util.List;

/** The boxes that one writer holds of each form. layout.proto gives their order in a piece. */
public final class Layout {
  private static final int BOX_ALIGNMENT_BYTES = 64;

  /** One box of all the entries of one form. */
  public record FormBox(int form, Box box) {}

  /** A piece's size with its padding, and without. */
  public record Size(long pieceBytes, long dataBytes) {}

  /** Where a piece has one box: the entry in slot n starts at {@code offset + n * strideBytes}. */
  public record Place(int form, Box box, long offset, long strideBytes) {}

  private final BlobId id;
  private final Schema schema;
  private final List<List<Box>> boxesByForm = new ArrayList<>();
  private final List<FormBox> inOrder = new ArrayList<>();

  /** Checks a layout as it came from a client. */
  public Layout(BlobId id, Schema schema, LayoutProto.Layout wire) {
    this.id = id;
    this.schema = schema;
    if (wire.getFormsCount() != schema.forms().size()) {
      throw StoreException.invalid("the layout does not list boxes for each form of its schema");
    }
    for (int form = 0; form < wire.getFormsCount(); form++) {
      List<Box> boxes =
          wire.getForms(form).getBoxesList().stream()
              .map(box -> new Box(box.getOffsetsList(), box.getSizesList()))
              .toList();
      check(form, boxes);
      boxesByForm.add(boxes);
      for (Box box : boxes) {
        inOrder.add(new FormBox(form, box));
      }
    }
  }

  private void check(int form, List<Box> boxes) {
    List<Long> shape = schema.forms().get(form).shape();
    var seen = new HashSet<Box>();
    for (Box box : boxes) {
      if (!box.fits(shape)) {
        throw StoreException.invalid(
            "%s: %s is out of bounds of %s".formatted(schema.firstEntryOf(form), box, shape));
      }
      if (!seen.add(box)) {
        throw StoreException.invalid(
            "%s: %s is given twice".formatted(schema.firstEntryOf(form), box));
      }
    }
  }

  public BlobId id() {
    return id;
  }

  public Schema schema() {
    return schema;
  }

  public List<Box> boxesOf(int form) {
    return boxesByForm.get(form);
  }

  /** Every box, in the order that {@code skipped} counts them. */
  public List<FormBox> boxes() {
    return inOrder;
  }

  /** The size of a piece that leaves the {@code skipped} boxes to other writers. */
  public Size size(BitSet skipped, long objectBytes) {
    Limits.check("the size of the objects in bytes", objectBytes, Limits.OBJECT_BYTES);
    long padded = 0;
    long data = 0;
    boolean hasObjects = false;
    for (int i = skipped.nextClearBit(0); i < inOrder.size(); i = skipped.nextClearBit(i + 1)) {
      FormBox each = inOrder.get(i);
      Form form = schema.forms().get(each.form());
      hasObjects |= form.isObject();
      long bytes = each.box().elements() * form.elementBytes();
      long stride = aligned(bytes);
      int entries = schema.storedEntries(each.form());
      if (stride > (Limits.PIECE_BYTES - padded) / entries) {
        throw StoreException.invalid("the piece is above the limit of 1 PiB");
      }
      padded += stride * entries;
      data += bytes * entries;
    }
    long objects = hasObjects ? objectBytes : 0;
    return new Size(padded + objects, data + objects);
  }

  /** Where such a piece has each of its boxes. */
  public List<Place> places(BitSet skipped) {
    var places = new ArrayList<Place>();
    long offset = 0;
    for (int i = skipped.nextClearBit(0); i < inOrder.size(); i = skipped.nextClearBit(i + 1)) {
      FormBox each = inOrder.get(i);
      long stride = aligned(each.box().elements() * schema.forms().get(each.form()).elementBytes());
      places.add(new Place(each.form(), each.box(), offset, stride));
      offset += stride * schema.storedEntries(each.form());
    }
    return places;
  }

  private static long aligned(long bytes) {
    return Math.ceilDiv(bytes, BOX_ALIGNMENT_BYTES) * BOX_ALIGNMENT_BYTES;
  }
}
