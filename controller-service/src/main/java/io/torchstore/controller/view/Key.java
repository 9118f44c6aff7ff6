package io.torchstore.controller.view;

import com.google.common.collect.Streams;
import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.ListKeysReply;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A key, with its newest version. */
public record Key(
    String key,
    long version,
    @Schema(nullable = true) @Nullable Long step,
    long sizeBytes,
    boolean pinned,
    boolean lost,
    @Schema(nullable = true, description = "For a queue: those that are not acknowledged")
        @Nullable Long items) {
  public static List<Key> allOf(ListKeysReply page) {
    return Streams.zip(
            page.getNamesList().stream(),
            page.getNewestList().stream(),
            (name, newest) ->
                new Key(
                    name,
                    newest.getNumber(),
                    newest.hasStep() ? newest.getStep() : null,
                    newest.hasQueue() ? newest.getQueue().getSizeBytes() : newest.getSizeBytes(),
                    newest.getPinned(),
                    newest.getLost(),
                    newest.hasQueue()
                        ? newest.getQueue().getReady() + newest.getQueue().getTaken()
                        : null))
        .toList();
  }
}
