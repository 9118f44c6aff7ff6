package io.torchstore.client;

import static org.junit.platform.engine.discovery.DiscoverySelectors.selectPackage;

import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;
import org.junit.platform.launcher.listeners.TestExecutionSummary;

/**
 * Runs the tests that have a tag, and whose ids contain a text, where there is no Maven. Fails if
 * none passes.
 */
final class RunTagged implements TestExecutionListener {
  private static final int TRACE_LINES = 15;

  private final PrintWriter out = new PrintWriter(System.out, true, StandardCharsets.UTF_8);

  void main(String[] arguments) {
    PostDiscoveryFilter named =
        test -> FilterResult.includedIf(test.getUniqueId().toString().contains(arguments[1]));
    var request =
        LauncherDiscoveryRequestBuilder.request()
            .selectors(selectPackage(RunTagged.class.getPackageName()))
            .filters(TagFilter.includeTags(arguments[0]), named);
    var listener = new SummaryGeneratingListener();
    LauncherFactory.create().execute(request.build(), listener, this);
    TestExecutionSummary summary = listener.getSummary();
    summary.printFailuresTo(out, TRACE_LINES);
    out.printf(
        "%d passed, %d skipped, %d failed%n",
        summary.getTestsSucceededCount(),
        summary.getTestsAbortedCount(),
        summary.getTotalFailureCount());
    System.exit(
        summary.getTotalFailureCount() == 0 && summary.getTestsSucceededCount() > 0 ? 0 : 1);
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    if (test.isTest()) {
      String name = test.getUniqueId().replaceAll("^.*?client\\.|]/\\[[\\w-]+:|]", " ").strip();
      String cause = result.getThrowable().map(thrown -> ": " + thrown).orElse("");
      out.println(result.getStatus() + " " + name + cause);
    }
  }
}
