package io.torchstore.cli.client;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import org.junit.jupiter.api.Test;
import picocli.CommandLine;

class CatalogTest {
  @Test
  void timeoutMayBeLongerThanNanosecondsCanCount() throws IOException {
    try (var notListening = new Socket()) {
      notListening.bind(new InetSocketAddress(InetAddress.ofLiteral("127.0.0.1"), 0));
      ClientOptions options =
          CommandLine.populateCommand(
              new ClientOptions(),
              "--address=127.0.0.1:" + notListening.getLocalPort(),
              "--timeout=9999999h");

      try (var catalog = new Catalog(options, "get the status")) {
        assertThatThrownBy(catalog::status)
            .isInstanceOf(Failure.class)
            .hasMessageContaining("no store answers");
      }
    }
  }
}
