package io.torchstore.cli;

import io.torchstore.protocol.StoreException;
import org.slf4j.LoggerFactory;
import org.springframework.core.NestedExceptionUtils;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.ScopeType;

/** The {@code torchstore} command. */
@Command(
    name = "torchstore",
    description = "A distributed tensor store for PyTorch weights.",
    subcommands = {Serve.class, ControllerCommand.class, VolumeCommand.class},
    mixinStandardHelpOptions = true,
    versionProvider = Main.Version.class,
    scope = ScopeType.INHERIT)
public final class Main {
  static final class Version implements CommandLine.IVersionProvider {
    @Override
    public String[] getVersion() {
      return new String[] {"torchstore " + Main.class.getPackage().getImplementationVersion()};
    }
  }

  private Main() {}

  public static void main(String[] arguments) {
    // The servers' threads would keep a process alive that has nothing left to serve.
    Thread.currentThread()
        .setUncaughtExceptionHandler((_, error) -> {
          LoggerFactory.getLogger(Main.class).error("Cannot go on.", error);
          System.exit(CommandLine.ExitCode.SOFTWARE);
        });
    System.exit(
        new CommandLine(new Main())
            .setExecutionExceptionHandler((failure, command, _) -> {
              Throwable cause = NestedExceptionUtils.getMostSpecificCause(failure);
              command
                  .getErr()
                  .println(
                      "torchstore: "
                          + (cause instanceof StoreException ? cause.getMessage() : cause));
              return CommandLine.ExitCode.SOFTWARE;
            })
            .execute(arguments));
  }
}
