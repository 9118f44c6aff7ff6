package io.torchstore.cli;

import java.io.IOException;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;

/** {@code torchstore controller}. */
@Command(
    name = "controller",
    description = "Runs a store's controller, for volumes to join. It keeps nothing when it stops.")
final class ControllerCommand implements Callable<Integer> {
  @Mixin private ServiceOptions options = new ServiceOptions(7700, 7701);
  @Mixin private ControllerOptions controller = new ControllerOptions();

  @Override
  public Integer call() throws IOException {
    Service service =
        ServiceOptions.newService(options.listening(controller.host, null, Host::name));
    service.addController(controller.keepVersions);
    return options.run(service);
  }
}
