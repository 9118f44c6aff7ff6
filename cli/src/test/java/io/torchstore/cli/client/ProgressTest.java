package io.torchstore.cli.client;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ProgressTest {
  /** A volume whose drain is cancelled may come to hold more than it began with. */
  @ParameterizedTest
  @CsvSource({"-50, --------------------", "25, #####---------------", "200, ####################"})
  void barStaysWithinItsCells(long doneBytes, String bar) {
    assertThat(Progress.bar(doneBytes, 100)).isEqualTo(bar);
  }
}
