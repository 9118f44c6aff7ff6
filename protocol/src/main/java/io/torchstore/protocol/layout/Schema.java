package io.torchstore.protocol.layout;

import com.google.common.base.Suppliers;
import com.google.common.collect.ImmutableListMultimap;
import com.google.common.collect.Multimaps;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.LayoutProto;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/** The names, dtypes and shapes of a writer's entries. Immutable, and shared between ranks. */
public final class Schema {
  /** The form of a node that is a dict or a list. */
  public static final int CONTAINER = -1;

  private final BlobId id;
  private final ByteString attachment;
  private final List<Form> forms;
  private final String[] names;
  private final int[] nodeForms;
  private final int[] slots;
  private final Map<String, Integer> entryForms = new HashMap<>();
  private final int[] firstNodes;
  private final int[] storedEntries;
  private final Supplier<ImmutableListMultimap<Integer, Integer>> nodesByForm =
      Suppliers.memoize(
          () -> Multimaps.index(IntStream.range(0, nodeCount()).iterator(), this::formOf));

  /** Checks a schema as it came from a client. */
  public Schema(BlobId id, LayoutProto.Schema wire) {
    this.id = id;
    attachment = wire.getAttachment();
    int count = wire.getNodesCount();
    Limits.check("the number of entries and containers", count, Limits.SCHEMA_NODES);
    if (count == 0) {
      throw StoreException.invalid("the schema has no root");
    }
    var parsed = new ArrayList<Form>();
    for (LayoutProto.Form form : wire.getFormsList()) {
      parsed.add(new Form(form.getDtype(), form.getElementBytes(), form.getShapeList()));
    }
    forms = List.copyOf(parsed);
    names = new String[count];
    nodeForms = new int[count];
    slots = new int[count];
    firstNodes = new int[forms.size()];
    storedEntries = new int[forms.size()];
    Arrays.fill(firstNodes, -1);
    for (int node = 0; node < count; node++) {
      add(node, wire.getNodes(node));
    }
    if (Arrays.stream(firstNodes).anyMatch(node -> node < 0)) {
      throw StoreException.invalid("the schema has a form that no entry uses");
    }
  }

  private void add(int index, LayoutProto.Node node) {
    names[index] = index == 0 ? "" : path(index, node);
    nodeForms[index] = node.hasForm() ? node.getForm() : CONTAINER;
    if (!node.hasForm()) {
      return;
    }
    int form = node.getForm();
    Limits.check("the form of " + entry(index), form, forms.size() - 1L);
    if (entryForms.put(names[index], form) != null) {
      throw StoreException.invalid(entry(index) + " is named twice");
    }
    if (firstNodes[form] < 0) {
      firstNodes[form] = index;
    }
    if (!node.hasSameAs()) {
      slots[index] = storedEntries[form]++;
    } else if (!precedes(node.getSameAs(), index) || nodeForms[node.getSameAs()] != form) {
      throw StoreException.invalid(entry(index) + " is tied to no earlier entry of its form");
    } else {
      slots[index] = slots[node.getSameAs()];
    }
  }

  private String path(int index, LayoutProto.Node node) {
    int parent = node.getParent();
    if (!precedes(parent, index) || nodeForms[parent] != CONTAINER) {
      throw StoreException.invalid("node %d is in no earlier container".formatted(index));
    }
    String key = node.hasNumber() ? Long.toString(node.getNumber()) : node.getText();
    String path = parent == 0 ? key : names[parent] + "." + key;
    Limits.check("the length of an entry's name", path.length(), Limits.KEY_BYTES);
    return path;
  }

  private static boolean precedes(int node, int other) {
    return node >= 0 && node < other;
  }

  public BlobId id() {
    return id;
  }

  public String attachment() {
    return attachment.toStringUtf8();
  }

  public List<Form> forms() {
    return forms;
  }

  public int nodeCount() {
    return names.length;
  }

  public String name(int node) {
    return names[node];
  }

  /** An index into {@link #forms}, or {@link #CONTAINER}. */
  public int formOf(int node) {
    return nodeForms[node];
  }

  /** The nodes of a form's entries, tied ones too, in order. */
  public List<Integer> nodesOf(int form) {
    return nodesByForm.get().get(form);
  }

  /** An entry's place among those of its form that have bytes. Tied entries share one. */
  public int slotOf(int node) {
    return slots[node];
  }

  /** Names a node in a message. */
  public String entry(int node) {
    return node == 0 ? "the value" : "entry \"%s\"".formatted(names[node]);
  }

  String firstEntryOf(int form) {
    return entry(firstNodes[form]);
  }

  /** How many entries of a form have bytes of their own. */
  int storedEntries(int form) {
    return storedEntries[form];
  }

  /** The size of the whole value, over all its writers. An estimate: it stops at the limit. */
  public long globalBytes() {
    double bytes = 0;
    for (int form = 0; form < forms.size(); form++) {
      Form each = forms.get(form);
      bytes += (double) each.elements() * each.elementBytes() * storedEntries[form];
    }
    return (long) Math.min(bytes, (double) Limits.PIECE_BYTES);
  }

  /** Refuses two writers of one version who mean different things by one name. */
  public void checkAgreesWith(Schema other) {
    if (id.equals(other.id)) {
      return;
    }
    if ((nodeForms[0] == CONTAINER) != (other.nodeForms[0] == CONTAINER)) {
      throw StoreException.invalid("the writers disagree: only some of them put a state dict");
    }
    for (int node = 0; node < names.length; node++) {
      Integer theirs = other.entryForms.get(names[node]);
      if (theirs != null && nodeForms[node] != CONTAINER) {
        checkSameForm(node, other.forms.get(theirs));
      }
    }
  }

  void checkSameForm(int node, Form theirs) {
    Form ours = forms.get(nodeForms[node]);
    if (!ours.equals(theirs)) {
      throw StoreException.invalid(
          "the writers disagree on %s: one has %s and another has %s"
              .formatted(entry(node), ours, theirs));
    }
  }
}
