package io.torchstore.protocol;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SizesTest {
  @ParameterizedTest
  @CsvSource({
    "8Gi, 8589934592",
    "8GiB, 8589934592",
    "8gib, 8589934592",
    "' 8 Gi ', 8589934592",
    "1.5Ki, 1536",
    "1Pi, 1125899906842624",
    "8G, 8000000000",
    "8GB, 8000000000",
    "512m, 512000000",
    "1.5G, 1500000000",
    "0, 0",
    "1048576, 1048576",
    "12B, 12"
  })
  void prefixCountsInPowersOf1024OnlyWithAnI(String text, long bytes) {
    assertThat(Sizes.parse(text)).isEqualTo(bytes);
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "lots", "Gi", "-1G", "8iB", "8X", "1e9", "1.G", "1,5G", "8Gi 8Gi"})
  void junkIsRefusedWithAnExample(String text) {
    assertThatThrownBy(() -> Sizes.parse(text))
        .isInstanceOf(StoreException.class)
        .hasMessageContainingAll('"' + text + '"', "8Gi");
  }

  @ParameterizedTest
  @ValueSource(strings = {"8", "0.5", "65536", "1048575"})
  void smallNumberWithNoUnitIsRefused(String text) {
    assertThatThrownBy(() -> Sizes.parse(text)).hasMessageContainingAll("no unit", text + "Gi");
  }

  @ParameterizedTest
  @ValueSource(strings = {"1125899906842625", "2P", "18446744073709551617"})
  void sizeAboveTheLimitIsRefusedRatherThanWrapped(String text) {
    assertThatThrownBy(() -> Sizes.parse(text)).hasMessageContaining("above the limit");
  }

  @ParameterizedTest
  @CsvSource({
    "0, 0 B",
    "1023, 1023 B",
    "1024, 1.0 KiB",
    "1572864, 1.5 MiB",
    "16106127360, 15.0 GiB",
    "9223372036854775807, 8192.0 PiB"
  })
  void formatUsesTheLargestBinaryUnit(long bytes, String text) {
    assertThat(Sizes.format(bytes)).isEqualTo(text);
  }
}
