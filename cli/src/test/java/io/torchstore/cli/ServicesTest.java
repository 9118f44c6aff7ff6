package io.torchstore.cli;

import static io.torchstore.cli.Running.eventually;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.wire.Caller;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.VolumeGrpc;
import io.torchstore.wire.VolumeInfo;
import java.io.IOException;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.net.ServerSocket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** A start takes seconds, so one pair of services goes through all that can happen to it. */
@Timeout(value = 240, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class ServicesTest {
  private static final String TOKEN = "secret";
  private static final Duration TIMEOUT = Duration.ofSeconds(30);

  @TempDir private Path folder;
  private final List<Running> started = new ArrayList<>();

  private Running start(String token, String... arguments) throws IOException {
    started.add(new Running(folder, token, arguments));
    return started.getLast();
  }

  @AfterEach
  void stop() {
    started.forEach(Running::close);
  }

  private static VolumeInfo onlyVolume(Running controller, String token) {
    try (var calls =
        new GrpcCalls(controller.grpc, Credentials.forClient(controller.grpc, token, null))) {
      return calls
          .ask(ControllerGrpc.getDescribeMethod(), DescribeRequest.getDefaultInstance(), TIMEOUT)
          .getVolumes(0);
    }
  }

  private static int freePort(String host) throws IOException {
    try (var socket = new ServerSocket(0, 1, InetAddress.ofLiteral(host))) {
      return socket.getLocalPort();
    }
  }

  @Test
  void volumeWaitsForItsControllerIsMissedWhileFrozenAndEndsWhenTheStoreIsReplaced()
      throws Exception {
    int port = freePort("127.0.0.9");
    String[] controlling = {"controller", "--host=127.0.0.9", "--port=" + port, "--http-port=0"};
    Path sockets = folder.resolve("sockets");
    Running volume =
        start(
            TOKEN,
            "volume",
            "--controller= grpc://127.0.0.9:" + port + " ",
            "--node=n1",
            "--socket-dir=" + sockets);
    eventually("it says that it waits", () -> volume.log().contains("Waiting for the controller"));
    Running controller = start(TOKEN, controlling).awaitReady();
    volume.awaitReady();
    assertThat(volume.log()).containsOnlyOnce("Waiting for the controller");

    VolumeInfo info = onlyVolume(controller, TOKEN);
    assertThat(info.getAddress()).isEqualTo(volume.grpc).startsWith("127.");
    assertThat(info.getRef().getId()).matches("n1-\\p{XDigit}+");
    assertThat(Path.of(info.getSocketPath())).exists().hasParent(sockets);
    assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(sockets)))
        .isEqualTo("rwx------");
    assertThat(metrics(volume))
        .contains("torchstore_transfer_bytes_total{direction=\"in\",transport=\"tcp\"} 0");
    assertNeedsTheToken(controller, info);

    volume.signal("STOP");
    eventually("it is away", () -> onlyVolume(controller, TOKEN).getAway());
    volume.signal("CONT");
    eventually("it is back", () -> !onlyVolume(controller, TOKEN).getAway());

    controller.process.getOutputStream().close();
    assertThat(controller.process.waitFor()).isZero();
    start(TOKEN, controlling).awaitReady();
    volume.assertFailsWith(1, "was replaced by a new one");
    assertThat(sockets).isEmptyDirectory();
  }

  private static void assertNeedsTheToken(Running controller, VolumeInfo volume) {
    var caller = Caller.newBuilder().setVolume(volume.getRef()).setClientId("client").build();
    for (String wrong : List.of("", "secre", "secret2")) {
      try (var calls = new GrpcCalls(volume.getAddress(), Credentials.of(wrong))) {
        assertThat(
                List.of(
                    catchThrowableOfType(StoreException.class, () -> onlyVolume(controller, wrong)),
                    catchThrowableOfType(
                        StoreException.class,
                        () -> calls.ask(VolumeGrpc.getRenewMethod(), caller, TIMEOUT))))
            .extracting(StoreException::code)
            .containsOnly(ErrorCode.ACCESS_DENIED);
      }
    }
  }

  private static String metrics(Running service) throws Exception {
    try (var http = HttpClient.newHttpClient()) {
      var request =
          HttpRequest.newBuilder(URI.create("http://" + service.http + "/actuator/prometheus"))
              .header("Authorization", "Bearer " + TOKEN);
      return http.send(request.build(), HttpResponse.BodyHandlers.ofString()).body();
    }
  }

  @Test
  void storeListensOnAnIpv6AddressAtTheGivenPort() throws Exception {
    assumeTrue(
        NetworkInterface.getByInetAddress(InetAddress.ofLiteral("::1")) != null,
        "this host has no IPv6");
    int port = freePort("::1");

    Running store =
        start("", "serve", "--host=[::1]", "--port=" + port, "--http-port=0").awaitReady();

    assertThat(onlyVolume(store, "").getAddress()).isEqualTo(store.grpc).isEqualTo("[::1]:" + port);
    var found = Credentials.forClient(store.grpc, null, null).at("localhost:" + port);
    assertThat(found.areFor(onlyVolume(store, "").getSocketPath())).isTrue();
    assertThat(found.areFor(folder.resolve("volume-0").toString())).isFalse();
  }

  @Test
  void serviceWithNoTokenStaysOnLoopback() throws Exception {
    start("", "controller", "--host=0.0.0.0", "--port=0", "--http-port=0")
        .assertFailsWith(1, "--allow-anonymous");
  }

  @Test
  void badAddressIsNamed() throws Exception {
    start("", "volume", "--controller=a:b:c")
        .assertFailsWith(2, "'--controller': \"a:b:c\" is not an address");
  }
}
