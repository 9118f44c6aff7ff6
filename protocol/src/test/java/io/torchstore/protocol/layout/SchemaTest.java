package io.torchstore.protocol.layout;

import static io.torchstore.protocol.layout.Layouts.ROOT;
import static io.torchstore.protocol.layout.Layouts.assertRefused;
import static io.torchstore.protocol.layout.Layouts.dict;
import static io.torchstore.protocol.layout.Layouts.entry;
import static io.torchstore.protocol.layout.Layouts.floats;
import static io.torchstore.protocol.layout.Layouts.plain;
import static io.torchstore.protocol.layout.Layouts.schema;
import static io.torchstore.protocol.layout.Layouts.stateDict;
import static io.torchstore.protocol.layout.Layouts.tied;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;

import io.torchstore.protocol.Limits;
import io.torchstore.wire.LayoutProto.Node;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SchemaTest {
  private static final List<Form> ONE_FORM = List.of(floats(4));

  @Test
  void entryIsNamedByTheKeysOnItsPath() {
    Node numbered = dict(1, "").toBuilder().setNumber(7).build();

    Schema schema = schema(ONE_FORM, ROOT, dict(0, "layers"), numbered, entry(2, "weight", 0));

    assertThat(schema.name(3)).isEqualTo("layers.7.weight");
    assertThat(schema.formOf(3)).isZero();
    assertThat(schema.formOf(2)).isEqualTo(Schema.CONTAINER);
  }

  @Test
  void schemaWithoutARootIsRefused() {
    assertRefused(() -> schema(List.of()), "no root");
  }

  @Test
  void formThatNoEntryUsesIsRefused() {
    assertRefused(() -> schema(ONE_FORM, ROOT), "no entry uses");
  }

  @ParameterizedTest
  @ValueSource(ints = {1, -1, Integer.MIN_VALUE})
  void formThatDoesNotExistIsRefused(int form) {
    assertRefused(() -> schema(ONE_FORM, ROOT, entry(0, "w", form)), "the form of entry \"w\"");
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 3, -1})
  void parentMustBeAnEarlierContainer(int parent) {
    assertRefused(
        () -> schema(ONE_FORM, ROOT, entry(0, "a", 0), entry(parent, "b", 0), dict(0, "c")),
        "node 2 is in no earlier container");
  }

  @Test
  void flatAndNestedKeysMayNotSpellOneName() {
    assertRefused(
        () -> schema(ONE_FORM, ROOT, entry(0, "a.b", 0), dict(0, "a"), entry(2, "b", 0)),
        "entry \"a.b\" is named twice");
  }

  @Test
  void lengthLimitAppliesToTheWholePath() {
    String half = "x".repeat(Limits.KEY_BYTES / 2);

    assertRefused(() -> schema(ONE_FORM, ROOT, dict(0, half), entry(1, half, 0)), "length");
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 2, 3, -1})
  void tieMustBeToAnEarlierEntryOfTheSameForm(int sameAs) {
    List<Form> forms = List.of(floats(4), floats(8));

    assertRefused(
        () -> schema(forms, ROOT, entry(0, "a", 0), tied("b", 1, sameAs), entry(0, "c", 1)),
        "entry \"b\" is tied to no earlier entry");
  }

  @Test
  void tiedEntriesCountOnceInTheGlobalSize() {
    Schema schema = schema(ONE_FORM, ROOT, entry(0, "a", 0), entry(0, "b", 0), tied("c", 0, 1));

    assertThat(schema.globalBytes()).isEqualTo(32);
  }

  @Test
  void globalSizeStopsAtTheLimit() {
    Schema schema = schema(List.of(floats(1L << 48)), ROOT, entry(0, "a", 0), entry(0, "b", 0));

    assertThat(schema.globalBytes()).isEqualTo(Limits.PIECE_BYTES);
  }

  @Test
  void writersMustAgreeOnlyOnTheNamesThatTheyShare() {
    Schema ours = stateDict("a", floats(4));

    assertThatNoException().isThrownBy(() -> ours.checkAgreesWith(stateDict("b", floats(8))));
    assertRefused(
        () -> ours.checkAgreesWith(stateDict("a", floats(8))),
        "entry \"a\"",
        "float32 [4]",
        "float32 [8]");
  }

  @Test
  void stateDictDoesNotAgreeWithAPlainValue() {
    assertRefused(
        () -> plain(floats(4)).checkAgreesWith(stateDict("a", floats(4))),
        "only some of them put a state dict");
  }
}
