package io.torchstore.client;

import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.transport.registry.Transports;
import org.junit.jupiter.api.Test;

class TransportTest {
  @Test
  void usersHaveAConstantForEachRegisteredTransport() {
    assertThat(Transport.values()).extracting(Transport::toString).isEqualTo(Transports.NAMES);
  }
}
