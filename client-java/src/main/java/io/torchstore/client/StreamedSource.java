package io.torchstore.client;

import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.plan.Contents;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Planner;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Consumer;

/** Whole tensors that the caller's handler gives a chunk at a time. */
record StreamedSource(
    Map<String, Form> forms,
    ChunkHandler handler,
    Contents contents,
    Connection connection,
    Call call)
    implements Source {
  @Override
  public void fill(List<Integer> skipped, Optional<RankChecksums> checksums, Consumer<Load> move) {
    new Chunks(forms)
        .forEach(
            connection,
            call,
            batch -> {
              var planner = new Planner(contents, batch.parts());
              Optional<Unread> unread = Optional.of(new Unread(batch, handler));
              List<Copy> compared = checksums.map(own -> own.wantedOf(planner)).orElse(List.of());
              if (!compared.isEmpty()) {
                batch.showTo(handler);
                checksums.orElseThrow().add(compared);
                unread = Optional.empty();
              }
              move.accept(new Load(planner.copies(0, skipped), unread));
            });
  }
}
