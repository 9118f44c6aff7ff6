package io.torchstore.volume;

import com.google.common.base.Ascii;
import com.google.common.base.Strings;
import com.sun.management.OperatingSystemMXBean;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Durations;
import io.torchstore.protocol.OptionChecks;
import io.torchstore.protocol.Sizes;
import io.torchstore.protocol.StoreException;
import io.torchstore.service.Place;
import io.torchstore.service.ServiceProperties;
import io.torchstore.service.access.Access;
import io.torchstore.service.access.Tls;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.linux.ThisProcess;
import io.torchstore.transport.registry.Transports;
import io.torchstore.volume.VolumeSettings.Identity;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.fanout.DeltaMode;
import io.torchstore.volume.fanout.Upstreams;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * What a process of volumes takes. {@code torchstore volume --help} explains each.
 *
 * @param controller empty to join the one in this process, as volumes 0, 1 and so on
 */
@ConfigurationProperties(prefix = VolumeProperties.PREFIX, ignoreUnknownFields = false)
record VolumeProperties(
    @DefaultValue("") String controller,
    @DefaultValue("1") int volumes,
    @Nullable String id,
    @Nullable String node,
    @Nullable String memory,
    @DefaultValue("0") String gpuMemory,
    @Nullable String disk,
    int dataPort,
    @Nullable String socketDir,
    @Nullable String drainOnStop) {
  static final String PREFIX = "torchstore.volume";

  private static final long DEFAULT_MEMORY_BYTES = 8L << 30;

  /** An id has at most 64 characters. */
  private static final int NODE_CHARS_IN_ID = 55;

  VolumeProperties {
    OptionChecks.parses("controller", Strings.emptyToNull(controller), Addresses::parse);
    OptionChecks.inRange("volumes", volumes, 1, controller.isEmpty() ? 256 : 1);
    checkWord("id", id, 64);
    checkWord("node", node, 253);
    OptionChecks.parses("memory", memory, Sizes::parse);
    OptionChecks.parses("gpu-memory", gpuMemory, Sizes::parse);
    OptionChecks.parses("disk", disk, Sizes::parse);
    OptionChecks.inRange("data-port", dataPort, 0, 65_535);
    OptionChecks.parses("drain-on-stop", drainOnStop, Durations::parse);
  }

  private static void checkWord(String option, @Nullable String text, int mostChars) {
    OptionChecks.that(
        text == null || (text.matches("\\p{Graph}+") && text.length() <= mostChars),
        option,
        "must be 1 to " + mostChars + " ASCII characters, with no space");
  }

  List<String> controllers() {
    return controller.isEmpty() ? List.of() : Addresses.parse(controller);
  }

  VolumeSettings settings(ServiceProperties service, Place place, Access access) {
    if (Addresses.asksForTls(controller) && access.tls().isEmpty()) {
      throw StoreException.invalid("a volume of a store with TLS needs --tls-cert and --tls-key");
    }
    if (disk != null && service.dataFolder().isEmpty()) {
      throw StoreException.invalid("--disk needs --data-dir");
    }
    Optional<Long> diskBytes = Optional.ofNullable(disk).map(Sizes::parse);
    var files = service.dataFolder().map(folder -> new VolumeSettings.Disk(folder, diskBytes));
    String nodeName = node != null ? node : ThisProcess.host();
    return new VolumeSettings(
        identities(place.temporaryFolder(), files, nodeName),
        memory != null
            ? Sizes.parse(memory)
            : service.owned() ? hostBytes() / 2 / volumes : DEFAULT_MEMORY_BYTES,
        Sizes.parse(gpuMemory),
        files,
        nodeName,
        new VolumeSettings.Network(place.address(), place.advertisedHost(), dataPort),
        new VolumeContext.Guard(access.tokens(), access.tls().map(Tls::context)),
        new VolumeSettings.Pulls(
            access.credentials(),
            Transports.forced(),
            DeltaMode.ofEnvironment(),
            Upstreams.SILENCE));
  }

  private List<Identity> identities(
      Path temporary, Optional<VolumeSettings.Disk> files, String nodeName) {
    if (controller.isEmpty()) {
      return IntStream.range(0, volumes)
          .mapToObj(n -> new Identity(Integer.toString(n), temporary.resolve("volume-" + n)))
          .toList();
    }
    String suffix = HexFormat.of().toHexDigits(ThreadLocalRandom.current().nextInt());
    String chosen =
        Optional.ofNullable(id)
            .or(() -> files.flatMap(its -> DataFolder.volumeOf(its.folderOf(0))))
            .orElse(Ascii.truncate(nodeName, NODE_CHARS_IN_ID, "") + "-" + suffix);
    Path socket =
        socketDir == null
            ? temporary.resolve("volume-0")
            : made(Path.of(socketDir)).resolve("volume-" + suffix);
    return List.of(new Identity(chosen, socket));
  }

  private static long hostBytes() {
    return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getTotalMemorySize();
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
