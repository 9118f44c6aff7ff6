package io.torchstore.cli.client;

import static java.util.Objects.requireNonNull;

import io.torchstore.client.TorchStoreException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.NoSuchFileException;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Mixin;

/** A command that talks to a store. Whatever it throws becomes one line and an exit code. */
public abstract class ClientCommand implements Callable<Integer> {
  @Mixin protected ClientOptions options = new ClientOptions();

  protected abstract void run() throws IOException;

  /** Prints a record with {@code --json}, and otherwise the text. */
  protected final void print(Record json, String text) {
    Output.print(options.json ? Output.json(json) : text);
  }

  @Override
  public final Integer call() {
    Libraries.configure();
    Failure failure;
    try {
      run();
      return CommandLine.ExitCode.OK;
    } catch (Failure worded) {
      failure = worded;
    } catch (TorchStoreException refusal) {
      failure = new Failure(Exit.of(refusal.kind()), String.valueOf(refusal.getMessage()));
    } catch (IOException refusal) {
      failure = worded(refusal);
    } catch (UncheckedIOException refusal) {
      failure = worded(requireNonNull(refusal.getCause()));
    }
    Output.say(failure.getMessage());
    return failure.exit().code;
  }

  /** The JDK's message for the two commonest is only the path. */
  private static Failure worded(IOException refusal) {
    return switch (refusal) {
      case NoSuchFileException missing ->
          Failure.badInput("%s: no such file or folder", missing.getFile());
      case AccessDeniedException denied ->
          new Failure(Exit.OTHER, denied.getFile() + ": permission denied");
      default -> new Failure(Exit.OTHER, String.valueOf(refusal.getMessage()));
    };
  }
}
