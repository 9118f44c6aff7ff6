package io.torchstore.controller.meters;

import com.google.common.base.Ticker;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.readers.Readers;
import io.torchstore.controller.view.Reader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Gives each listed reader its gauges, labelled with its id. */
public final class ReaderMeters implements Readers.Listener {
  /** Each adds eight series. */
  private static final int MOST = 1024;

  private static final Map<String, Function<Reader.Sync, Number>> PHASES =
      Map.of(
          "plan", Reader.Sync::planSeconds,
          "fetch", Reader.Sync::fetchSeconds,
          "wait", Reader.Sync::waitSeconds,
          "copy", Reader.Sync::copySeconds,
          "engine", Reader.Sync::engineSeconds);

  public final Readers readers;
  private final MeterRegistry meters;
  private final Map<Long, List<Gauge>> shown = new HashMap<>();

  public ReaderMeters(MeterRegistry meters, Readers.History history, Ticker clock) {
    this.meters = meters;
    readers = new Readers(history, clock, this);
    Gauge.builder("torchstore.readers", readers::count)
        .description("Subscribers that were heard from in the last 15 s")
        .register(meters);
  }

  @Override
  public void came(long id) {
    if (shown.size() >= MOST) {
      return;
    }
    var gauges = new ArrayList<Gauge.Builder<?>>();
    gauges.add(gauge(id, "version", "The version that it holds", Reader::version));
    gauges.add(gauge(id, "lag.steps", "From its step to the newest", Reader::lagSteps));
    gauges.add(gauge(id, "lag.seconds", "Since it first lacked a version", Reader::lagSeconds));
    PHASES.forEach((phase, seconds) ->
        gauges.add(
            gauge(
                    id,
                    "sync.seconds",
                    "A phase of its last sync",
                    it -> seconds.apply(it.lastSync()))
                .tag("phase", phase)));
    shown.put(id, gauges.stream().map(each -> each.register(meters)).toList());
  }

  @Override
  public void went(long id) {
    Optional.ofNullable(shown.remove(id)).ifPresent(gauges -> gauges.forEach(meters::remove));
  }

  private Gauge.Builder<?> gauge(
      long id, String name, String description, Function<Reader, @Nullable Number> value) {
    return Gauge.builder(
            "torchstore.reader." + name,
            () -> readers.find(id).map(Reader::of).<Number>map(value).orElse(Double.NaN))
        .description(description)
        .tag("reader", Reader.label(id));
  }
}
