package io.torchstore.transport.ucx;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.HostMemory;
import java.io.BufferedReader;
import java.io.IOException;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Map;

/** A JVM that serves one block of memory, in which every byte is {@link #FILL}. */
final class OtherProcess implements AutoCloseable {
  static final byte FILL = 42;

  /** The handle in hexadecimal, or why there is none. */
  final String firstLine;

  private final Process process;
  private final BufferedReader output;

  OtherProcess(Map<String, String> environment) throws IOException {
    var builder =
        new ProcessBuilder(
            // Under nohup it would start with SIGHUP ignored.
            "env",
            "--default-signal=HUP",
            Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "--enable-native-access=ALL-UNNAMED",
            "--sun-misc-unsafe-memory-access=allow",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            System.getProperty("java.class.path"),
            OtherProcess.class.getName());
    builder.environment().putAll(environment);
    process = builder.redirectError(ProcessBuilder.Redirect.DISCARD).start();
    output = process.inputReader(UTF_8);
    firstLine = output.readLine();
  }

  static void main() throws IOException {
    var memory = new HostMemory(Holder.PIECE_BYTES);
    memory.bytes().fill(FILL);
    boolean hasRdma = UcxTransport.hasRdma();
    boolean wasLoaded = Files.readString(Path.of("/proc/self/maps")).contains("libucp");
    String handlers = caughtSignals();
    try {
      var transport = new UcxExporter(InetAddress.getLoopbackAddress(), true);
      System.out.println(HexFormat.of().formatHex(transport.export(memory).toByteArray()));
    } catch (StoreException refusal) {
      System.out.println(refusal.code() + ": " + refusal.getMessage());
    }
    System.out.println("loaded early: " + (wasLoaded && !hasRdma));
    System.out.println("signals kept: " + handlers.equals(caughtSignals()));
    System.in.readAllBytes();
  }

  private static String caughtSignals() throws IOException {
    return Files.readAllLines(Path.of("/proc/self/status")).stream()
        .filter(line -> line.startsWith("SigCgt"))
        .findFirst()
        .orElseThrow();
  }

  ByteString handle() {
    return ByteString.fromHex(firstLine);
  }

  String nextLine() throws IOException {
    return output.readLine();
  }

  void signal(String name) throws IOException, InterruptedException {
    String command = "kill -%s %d".formatted(name, process.pid());
    assertThat(new ProcessBuilder("sh", "-c", command).start().waitFor()).isZero();
  }

  void freeze() throws IOException, InterruptedException {
    signal("STOP");
    Path threads = Path.of("/proc/" + process.pid() + "/task");
    try (var all = Files.list(threads)) {
      for (Path thread : all.toList()) {
        while (!Files.readString(thread.resolve("stat")).contains(") T ")) {
          Thread.onSpinWait();
        }
      }
    }
  }

  int awaitExit() throws InterruptedException {
    return process.waitFor();
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}
