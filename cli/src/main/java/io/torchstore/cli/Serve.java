package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.VolumeSettings.Identity;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code torchstore serve}. */
@Command(name = "serve", description = "Runs a whole store in one process.")
final class Serve implements Callable<Integer> {
  @Mixin private ServiceOptions options = new ServiceOptions(7700, 7701);
  @Mixin private ControllerOptions controller = new ControllerOptions();
  @Mixin private VolumeOptions volume = new VolumeOptions();

  @Option(
      names = "--volumes",
      paramLabel = "N",
      converter = Values.VolumeCount.class,
      description = "How many volumes it runs. Default: ${DEFAULT-VALUE}.")
  private int volumes = 1;

  @Override
  public Integer call() throws IOException {
    if (controller.replication > volumes) {
      throw StoreException.invalid(
          "--replication %d needs as many --volumes".formatted(controller.replication));
    }
    Service.Listening listening = options.listening(controller.host, volume.advertise, Host::name);
    Service service = ServiceOptions.newService(listening);
    List<Identity> identities =
        IntStream.range(0, volumes)
            .mapToObj(index ->
                new Identity(Integer.toString(index), service.folder.resolve("volume-" + index)))
            .toList();
    service.addController(controller.settings(options, service, List.of(), 0));
    service.addVolumes(volume.settings(identities, listening, options), List.of());
    return options.run(service);
  }
}
