package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class KeyListingTest {
  private final Store store = new Store(16);

  private void putAll(String... names) {
    Arrays.stream(names).forEach(name -> store.lone(1).key(keyNamed(name)).put());
  }

  /** A null prefix or cursor is an absent one. */
  private List<String> list(String prefix, String after, int limit) {
    return store.catalog.keys(
        KEY.space(), Optional.ofNullable(prefix), Optional.ofNullable(after), limit);
  }

  @Test
  void prefixMatchesWholeComponents() {
    putAll("model", "model-2", "model.a", "model.a.b", "model.ab", "models", "x.model");

    assertThat(list("model", null, 10))
        .containsExactly("model", "model.a", "model.a.b", "model.ab");
    assertThat(list("model.a", null, 10)).containsExactly("model.a", "model.a.b");
    assertThat(list("mod", null, 10)).isEmpty();
  }

  @Test
  void pagesResumeAfterTheLastNameEvenIfItWasDeleted() {
    putAll("c", "", "b", "a");
    assertThat(list(null, null, 2)).containsExactly("", "a");
    assertThat(list(null, "", 2)).containsExactly("a", "b");

    store.delete(keyNamed("a"));

    assertThat(list(null, "a", 5)).containsExactly("b", "c");
  }

  @Test
  void pagesOfAPrefixCountOnlyItsKeys() {
    putAll("a", "m", "m-1", "m-2", "m.1", "m.2", "z");

    assertThat(list("m", "a", 2)).containsExactly("m", "m.1");
    assertThat(list("m", "m.1", 2)).containsExactly("m.2");
  }

  @Test
  void eachStoreNameIsAKeySpaceOfItsOwn() {
    putAll("a");
    store.lone(1).key(new KeyName("another", "b")).put();
    store.lone(1).key(new KeyName("yet another", "c")).put();

    assertThat(list(null, null, 10)).containsExactly("a");
  }

  @Test
  void keysWithoutANewestVersionAreLeftOut() {
    store.rank(0).key(keyNamed("half written")).put();
    store.pin(store.lone(1).put(), true);
    store.lone(1).ttlMillis(1).put();

    store.pass(1);

    assertThat(list(null, null, 10)).isEmpty();
  }
}
