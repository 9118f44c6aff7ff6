package io.torchstore.cli;

import com.google.common.base.Throwables;
import io.torchstore.cli.admin.Drain;
import io.torchstore.cli.admin.EndLeases;
import io.torchstore.cli.admin.ListKeys;
import io.torchstore.cli.admin.ListReaders;
import io.torchstore.cli.admin.Pin;
import io.torchstore.cli.admin.Remove;
import io.torchstore.cli.admin.Resize;
import io.torchstore.cli.admin.Show;
import io.torchstore.cli.admin.ShowToken;
import io.torchstore.cli.admin.Status;
import io.torchstore.cli.admin.Unpin;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.files.Export;
import io.torchstore.cli.files.Import;
import io.torchstore.cli.probe.Bench;
import io.torchstore.cli.probe.Doctor;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.linux.ThisProcess;
import java.util.List;
import org.slf4j.LoggerFactory;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.ScopeType;

/** The {@code torchstore} command. */
@Command(
    name = "torchstore",
    description = "A distributed tensor store for PyTorch weights.",
    versionProvider = Main.Version.class,
    exitCodeListHeading = "%nExit codes:%n",
    exitCodeList = {
      "0:Done.",
      "1:A service cannot start or go on, or any other failure.",
      "2:Wrong usage, or bad input.",
      "3:The key, version, volume or holder does not exist.",
      "4:The store is unavailable, or the time-out passed.",
      "5:Access is denied.",
      "6:The store is full."
    },
    scope = ScopeType.INHERIT)
public final class Main {
  private static final List<Class<?>> COMMANDS =
      List.of(
          Serve.class,
          ControllerCommand.class,
          VolumeCommand.class,
          Status.class,
          ListKeys.class,
          Show.class,
          ListReaders.class,
          Remove.class,
          Pin.class,
          Unpin.class,
          Drain.class,
          Resize.class,
          EndLeases.class,
          ShowToken.class,
          Import.class,
          Export.class,
          Doctor.class,
          Bench.class,
          Completion.class,
          Manual.class,
          TrainingRun.class);

  static final class Version implements CommandLine.IVersionProvider {
    @Override
    public String[] getVersion() {
      return new String[] {"torchstore " + Main.class.getPackage().getImplementationVersion()};
    }
  }

  @SuppressWarnings("UnusedVariable") // picocli acts on it.
  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      scope = ScopeType.INHERIT,
      description = "Show this help message and exit.")
  private boolean help;

  /** No command inherits it: "pin KEY --version 3" would succeed, and pin nothing. */
  @SuppressWarnings("UnusedVariable")
  @Option(
      names = {"-V", "--version"},
      versionHelp = true,
      description = "Print version information and exit.")
  private boolean version;

  private Main() {}

  public static void main(String[] arguments) {
    // The servers' threads would keep a process alive that has nothing left to serve.
    Thread.currentThread()
        .setUncaughtExceptionHandler((_, error) -> {
          LoggerFactory.getLogger(Main.class).error("Cannot go on.", error);
          System.exit(CommandLine.ExitCode.SOFTWARE);
        });
    CommandLine line = commandLine(arguments);
    int status = line.execute(arguments);
    Object ran = line.getParseResult().asCommandLineList().getLast().getCommand();
    // The JVM writes its cache as it exits.
    if (ran instanceof ClientCommand && !(ran instanceof TrainingRun)) {
      ThisProcess.exitAtOnce(status);
    }
    System.exit(status);
  }

  static int execute(String... arguments) {
    return commandLine(arguments).execute(arguments);
  }

  /** Reflecting over all the commands takes long, and only those that list them need them. */
  private static List<Class<?>> commandsFor(String... arguments) {
    for (Class<?> command : COMMANDS) {
      if (arguments.length > 0
          && command != Completion.class
          && command != Manual.class
          && command.getAnnotation(Command.class).name().equals(arguments[0])) {
        return List.of(command);
      }
    }
    return COMMANDS;
  }

  private static CommandLine commandLine(String... arguments) {
    // The search for Groovy would open every jar.
    System.setProperty("picocli.disable.closures", "true");
    var line = new CommandLine(new Main());
    commandsFor(arguments).forEach(line::addSubcommand);
    return line
        // A key may start with "@".
        .setExpandAtFiles(false)
        .setParameterExceptionHandler((mistake, _) -> {
          String command = mistake.getCommandLine().getCommandSpec().qualifiedName();
          Output.say("%s. See %s --help.".formatted(mistake.getMessage(), command));
          return CommandLine.ExitCode.USAGE;
        })
        .setExecutionExceptionHandler((failure, _, _) -> {
          Throwable cause = Throwables.getRootCause(failure);
          Output.say(cause instanceof StoreException refusal ? refusal.getMessage() : "" + cause);
          return CommandLine.ExitCode.SOFTWARE;
        });
  }
}
