package io.torchstore.cli;

import io.torchstore.controller.ControllerApplication;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code torchstore controller}. */
@Command(
    name = "controller",
    description = "Runs a store's controller, or one of a group of them, for volumes to join.")
final class ControllerCommand extends ServiceCommand {
  @Mixin ControllerOptions controller = new ControllerOptions();

  @Sets("torchstore.controller.peers")
  @Option(
      names = "--peers",
      paramLabel = "ADDRESSES",
      description = "All 1, 3, 5 or 7 members of a group, this one too, in the same order on each.")
  @Nullable String peers;

  @Sets("torchstore.controller.member")
  @Option(
      names = "--member",
      paramLabel = "N",
      description = "This one's place among --peers, from 0.")
  @Nullable Integer member;

  ControllerCommand() {
    super(7700, 7701, ControllerApplication.class);
  }
}
