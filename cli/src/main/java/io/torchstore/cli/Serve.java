package io.torchstore.cli;

import io.torchstore.controller.ControllerApplication;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.VolumeApplication;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code torchstore serve}. */
@Command(name = "serve", description = "Runs a whole store in one process.")
final class Serve extends ServiceCommand {
  @Mixin ControllerOptions controller = new ControllerOptions();
  @Mixin VolumeOptions volume = new VolumeOptions();

  @Sets("torchstore.volume.volumes")
  @Option(
      names = "--volumes",
      paramLabel = "N",
      description = "How many volumes it runs. Default: 1.")
  @Nullable Integer volumes;

  Serve() {
    super(7700, 7701, ControllerApplication.class, VolumeApplication.class);
  }

  @Override
  public Integer call() {
    Integer replication = controller.replication;
    if (replication != null && replication > Objects.requireNonNullElse(volumes, 1)) {
      throw StoreException.invalid(
          "--replication %d needs as many --volumes".formatted(replication));
    }
    return super.call();
  }
}
