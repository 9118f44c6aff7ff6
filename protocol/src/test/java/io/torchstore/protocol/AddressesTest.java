package io.torchstore.protocol;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AddressesTest {
  @Test
  void addressesAreTakenAsPeopleTypeThem() {
    assertThat(Addresses.parse(" a:1 , grpc://b.c:2/,http://[::1]:3, dns:///d:4,e,[::2], "))
        .containsExactly("a:1", "b.c:2", "[::1]:3", "d:4", "e:7700", "[::2]:7700");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"", " , ", ":1", "a:0", "a:65536", "a:x", "a b:1", "a:1/b", "::1", "[::1"})
  void whatIsNoAddressIsRefusedWithAnExample(String text) {
    assertThatThrownBy(() -> Addresses.parse(text))
        .isInstanceOf(StoreException.class)
        .hasMessageContaining("store:7700");
  }

  @Test
  void hostLosesItsBracketsAndRegainsThemBesideAPort() {
    assertThat(Addresses.format(Addresses.host(" [::1] "), 5)).isEqualTo("[::1]:5");
    assertThatThrownBy(() -> Addresses.host("a:1")).hasMessageContaining("no port");
  }
}
