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
    boolean lost) {
  public static List<Key> allOf(ListKeysReply page) {
    return Streams.zip(
            page.getNamesList().stream(),
            page.getNewestList().stream(),
            (name, newest) ->
                new Key(
                    name,
                    newest.getNumber(),
                    newest.hasStep() ? newest.getStep() : null,
                    newest.getSizeBytes(),
                    newest.getPinned(),
                    newest.getLost()))
        .toList();
  }
}
