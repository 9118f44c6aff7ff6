package io.torchstore.controller.view;

import static com.google.common.base.Strings.emptyToNull;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.GroupInfo;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A group of processes that hand tensors to each other. */
public record Group(
    String name,
    String storeName,
    int size,
    @Schema(description = "False while it waits for ranks to join") boolean formed,
    @Schema(description = "Those that are waiting, or were heard from in the last 15 s")
        List<GroupRank> ranks) {

  public record GroupRank(
      int rank,
      @Schema(description = "Null until the group has formed", nullable = true)
          @Nullable String host,
      @Schema(description = "What it has put and sent") long bytesWritten) {}

  public static Group of(GroupInfo info) {
    return new Group(
        info.getGroup().getName(),
        info.getGroup().getSpace(),
        info.getSize(),
        info.getFormed(),
        info.getRanksList().stream()
            .map(each ->
                new GroupRank(each.getRank(), emptyToNull(each.getHost()), each.getBytesWritten()))
            .toList());
  }
}
