package io.torchstore.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.base.Supplier;
import com.google.common.base.Suppliers;
import com.google.common.io.MoreFiles;
import com.google.common.io.RecursiveDeleteOption;
import io.torchstore.transport.cuda.Device;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A service of the real distribution, as a child process. */
final class Server implements AutoCloseable {
  static final Path CLONE =
      Path.of(System.getProperty("torchstore.clone", "../..")).toAbsolutePath();

  private static final String COMMAND =
      CLONE.resolve("cli/target/torchstore/bin/torchstore").toString();

  /** For all tests, which each take a key space of their own. They end with this process. */
  static final Server LARGE = serve("6Gi");

  static final Server SMALL = serve("16Mi");

  private static final Pattern READY = Pattern.compile("ready grpc=(\\S+) http=\\S+");

  private final Path folder;
  private final Process process;
  private final Supplier<String> address = Suppliers.memoize(this::awaitReady);

  /** Returns at once. Its sockets lie in a folder of its own. */
  Server(String command, String token, List<String> options) {
    var line = new ArrayList<String>();
    line.add(COMMAND);
    line.addAll(List.of(command, "--owned", "--http-port=0"));
    line.addAll(options);
    try {
      folder = Files.createTempDirectory("ts-");
      var builder = new ProcessBuilder(line).redirectError(folder.resolve("log").toFile());
      builder.environment().keySet().removeIf(name -> name.startsWith("TORCHSTORE_"));
      builder
          .environment()
          .put(
              "TORCHSTORE_JAVA_OPTIONS",
              "-XX:CompileThresholdScaling=1 -Djava.io.tmpdir=" + folder);
      builder.environment().put("TORCHSTORE_TOKEN", token);
      process = builder.start();
    } catch (IOException failure) {
      throw new UncheckedIOException("these tests need the cli module to be packaged", failure);
    }
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  static Server serve(String memory) {
    return serve(memory, 0);
  }

  static Server serve(String memory, int port) {
    String gpuMemory = Device.visible().isEmpty() ? "0" : memory;
    return new Server(
        "serve", "", List.of("--port=" + port, "--memory=" + memory, "--gpu-memory=" + gpuMemory));
  }

  private String awaitReady() {
    try {
      Matcher ready = READY.matcher(String.valueOf(process.inputReader(UTF_8).readLine()));
      assertThat(ready.matches()).as(Files.readString(folder.resolve("log"))).isTrue();
      return ready.group(1);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  String address() {
    return address.get();
  }

  /** For a client with a new key space. */
  TorchStore.Builder client() {
    return TorchStore.builder()
        .address(address())
        .storeName(UUID.randomUUID().toString())
        .timeout(Duration.ofMinutes(2));
  }

  /** What a client command prints. */
  String command(String... arguments) throws IOException, InterruptedException {
    var line = new ArrayList<>(List.of(COMMAND));
    line.addAll(List.of(arguments));
    line.add("--address=" + address());
    Process command = new ProcessBuilder(line).redirectErrorStream(true).start();
    String printed = new String(command.getInputStream().readAllBytes(), UTF_8);
    assertThat(command.waitFor()).as(printed).isZero();
    return printed;
  }

  /** Leaves new clients as they would be in another container, until the result is closed. */
  AutoCloseable socketHidden() throws IOException {
    address();
    Path socket;
    try (var files = Files.find(folder, 3, (_, attributes) -> attributes.isOther())) {
      socket = files.findFirst().orElseThrow();
    }
    Path hidden = Files.move(socket, folder.resolve("hidden"));
    return () -> Files.move(hidden, socket);
  }

  /** Freezes the process until the result is closed. */
  AutoCloseable suspended() throws Exception {
    signal("STOP");
    Path stat = Path.of("/proc/%d/stat".formatted(process.pid()));
    Eventually.holds(() -> Files.readString(stat).contains(") T "));
    return () -> signal("CONT");
  }

  private void signal(String name) throws IOException, InterruptedException {
    String command = "kill -%s %d".formatted(name, process.pid());
    assertThat(new ProcessBuilder("bash", "-c", command).start().waitFor()).isZero();
  }

  /** As by {@code kill -9}. */
  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
    try {
      if (Files.exists(folder)) {
        MoreFiles.deleteRecursively(folder, RecursiveDeleteOption.ALLOW_INSECURE);
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }
}
