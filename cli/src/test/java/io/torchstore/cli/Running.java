package io.torchstore.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;

/** The command as a child process, which ends with this JVM. */
final class Running implements AutoCloseable {
  final Process process;
  String grpc;
  String http;

  private final Path log;

  Running(Path folder, String token, String... arguments) throws IOException {
    var command =
        new ArrayList<>(
            List.of(
                ProcessHandle.current().info().command().orElseThrow(),
                "--enable-native-access=ALL-UNNAMED",
                "--sun-misc-unsafe-memory-access=allow",
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Djava.io.tmpdir=" + folder,
                "-cp",
                System.getProperty("java.class.path"),
                Main.class.getName()));
    command.addAll(List.of(arguments));
    command.add("--owned");
    log = Files.createTempFile(folder, "log", "");
    var builder = new ProcessBuilder(command).redirectError(log.toFile());
    builder.environment().put("TORCHSTORE_TOKEN", token);
    process = builder.start();
  }

  static void eventually(String what, Callable<Boolean> condition) throws Exception {
    long until = System.nanoTime() + Duration.ofSeconds(60).toNanos();
    while (!condition.call()) {
      assertThat(until - System.nanoTime()).as("time left until " + what).isPositive();
      Thread.sleep(50);
    }
  }

  Running awaitReady() throws IOException {
    String line = process.inputReader(UTF_8).readLine();
    assertThat(line).as(log()).matches("ready grpc=\\S+ http=\\S+");
    grpc = line.replaceAll(".*grpc=| .*", "");
    http = line.replaceAll(".*http=", "");
    return this;
  }

  String log() throws IOException {
    return Files.readString(log);
  }

  void signal(String name) throws Exception {
    assertThat(
            new ProcessBuilder("bash", "-c", "kill -" + name + " " + process.pid())
                .start()
                .waitFor())
        .isZero();
  }

  void assertFailsWith(int status, String words) throws Exception {
    assertThat(process.waitFor()).as(log()).isEqualTo(status);
    assertThat(log()).contains(words);
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}
