package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code torchstore controller}. */
@Command(
    name = "controller",
    description = "Runs a store's controller, or one of a group of them, for volumes to join.")
final class ControllerCommand implements Callable<Integer> {
  @Mixin private ServiceOptions options = new ServiceOptions(7700, 7701);
  @Mixin private ControllerOptions controller = new ControllerOptions();

  @Option(
      names = "--peers",
      paramLabel = "ADDRESSES",
      converter = Values.AddressList.class,
      description = "All 3, 5 or 7 members of a group, this one too, in the same order on each.")
  private @Nullable String peers;

  @Option(
      names = "--member",
      paramLabel = "N",
      converter = Values.Member.class,
      description = "This one's place among --peers, from 0.")
  private @Nullable Integer member;

  private List<String> group() {
    if (peers == null && member == null) {
      return List.of();
    }
    if (peers == null || member == null) {
      throw StoreException.invalid("--peers and --member go together");
    }
    List<String> group = Addresses.parse(peers);
    if (!Set.of(1, 3, 5, 7).contains(group.size())) {
      throw StoreException.invalid("--peers must name 3, 5 or 7 members, not " + group.size());
    }
    if (Set.copyOf(group).size() < group.size()) {
      throw StoreException.invalid("--peers names a member twice");
    }
    if (member >= group.size()) {
      throw StoreException.invalid("--member counts from 0, and must be below " + group.size());
    }
    if (Addresses.asksForTls(peers) && !options.access.usesTls()) {
      throw StoreException.invalid("a member of a group with TLS needs --tls-cert and --tls-key");
    }
    return group;
  }

  @Override
  public Integer call() throws IOException {
    List<String> group = group();
    Service service =
        ServiceOptions.newService(options.listening(controller.host, null, Host::name));
    service.addController(
        controller.settings(options, service, group, member == null ? 0 : member));
    return options.run(service);
  }
}
