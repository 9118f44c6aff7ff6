package io.torchstore.cli;

import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Spec;

/** For scripts/reference.py: every command's help from one start, with a form feed before each. */
@Command(name = "manual", hidden = true)
final class Manual implements Runnable {
  private static final int UNWRAPPED_COLUMNS = 1000;

  @Spec private CommandSpec spec;

  @Override
  public void run() {
    for (CommandLine command : spec.root().subcommands().values()) {
      if (!command.getCommandSpec().usageMessage().hidden()) {
        command.setUsageHelpWidth(UNWRAPPED_COLUMNS);
        System.out.print("\f" + command.getUsageMessage(CommandLine.Help.Ansi.OFF));
      }
    }
  }
}
