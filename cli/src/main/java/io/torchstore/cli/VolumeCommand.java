package io.torchstore.cli;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.common.base.Ascii;
import io.torchstore.cli.options.Values;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.VolumeSettings.Identity;
import io.torchstore.volume.disk.DataFolder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code torchstore volume}. */
@Command(name = "volume", description = "Adds this host's memory to a store.")
final class VolumeCommand implements Callable<Integer> {
  /** An id has at most 64 characters. */
  private static final int NODE_CHARS_IN_ID = 55;

  @Mixin private ServiceOptions options = new ServiceOptions(0, 0);
  @Mixin private VolumeOptions volume = new VolumeOptions();

  @Option(
      names = "--controller",
      paramLabel = "ADDRESSES",
      required = true,
      converter = Values.AddressList.class,
      description = "One or more host:port, comma-separated. The volume waits until one answers.")
  private String controller = "";

  @Option(
      names = "--id",
      paramLabel = "ID",
      converter = Values.Id.class,
      description =
          "Takes the place of an earlier volume of that id. Default: the one in --data-dir, or the"
              + " node and a random suffix.")
  private @Nullable String id;

  @Option(
      names = "--host",
      paramLabel = "HOST",
      converter = Values.HostName.class,
      description =
          "The address to listen on; 0.0.0.0 for all. Default: the one that leads to the controller.")
  private @Nullable String host;

  @Option(
      names = "--socket-dir",
      paramLabel = "DIR",
      description = "For the socket of local clients. Default: a private temporary folder.")
  private @Nullable Path socketFolder;

  @Option(
      names = "--drain-on-stop",
      paramLabel = "TIME",
      converter = Values.Time.class,
      description = "On SIGTERM, spends up to that long on moving its pieces to the other volumes.")
  private @Nullable Duration drainOnStop;

  @Override
  public Integer call() throws IOException {
    List<String> controllers = Addresses.parse(controller);
    if (Addresses.asksForTls(controller) && !options.access.usesTls()) {
      throw StoreException.invalid("a volume of a store with TLS needs --tls-cert and --tls-key");
    }
    Service.Listening listening =
        options.listening(
            host != null ? host : awaitRoute(controllers),
            volume.advertise,
            () -> awaitRoute(controllers));
    Service service = ServiceOptions.newService(listening);
    String suffix = HexFormat.of().toHexDigits(ThreadLocalRandom.current().nextInt());
    var identity =
        new Identity(
            id != null ? id : defaultId(suffix),
            socketFolder == null
                ? service.folder.resolve("volume-0")
                : made(socketFolder).resolve("volume-" + suffix));
    service.addVolumes(volume.settings(List.of(identity), listening, options), controllers);
    if (drainOnStop != null) {
      service.drainOnStop(identity.id(), drainOnStop);
    }
    return options.run(service);
  }

  private String defaultId(String suffix) {
    return volume
        .disk(options)
        .flatMap(disk -> DataFolder.volumeOf(disk.folderOf(0)))
        .orElse(Ascii.truncate(volume.node, NODE_CHARS_IN_ID, "") + "-" + suffix);
  }

  private String awaitRoute(List<String> controllers) {
    Optional<String> address = Host.addressTowards(controllers);
    if (address.isEmpty()) {
      LoggerFactory.getLogger(VolumeCommand.class)
          .warn("Waiting for the controller at {}: no such host, or no route to it", controller);
    }
    for (; address.isEmpty(); address = Host.addressTowards(controllers)) {
      if (options.ownerGone().copy().completeOnTimeout(false, 1, SECONDS).join()) {
        throw StoreException.invalid("stopped while waiting for the controller at " + controller);
      }
    }
    return address.get();
  }

  private static Path made(Path folder) {
    try {
      var ownerOnly =
          PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------"));
      return Files.createDirectories(folder.toAbsolutePath(), ownerOnly);
    } catch (IOException failure) {
      throw StoreException.invalid("cannot use %s for --socket-dir: %s".formatted(folder, failure));
    }
  }
}
