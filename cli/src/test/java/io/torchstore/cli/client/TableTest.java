package io.torchstore.cli.client;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class TableTest {
  @Test
  void eachRowIsOneAlignedLineWhateverItHolds() {
    var table = new Table("KEY", "N").row("模型", 1).row("a\n\033", 2).row("", "");
    assertThat(table.toString().split("\n", -1))
        .containsExactly("KEY        N", "模型       1", "a\\n\\u001b  2", "");
  }
}
