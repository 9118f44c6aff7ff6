package io.torchstore.controller.rpc;

import com.google.common.base.Ticker;
import com.google.common.base.Utf8;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.meeting.Groups;
import io.torchstore.controller.meeting.Meetings;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.Attendance;
import io.torchstore.wire.GroupInfo;
import io.torchstore.wire.GroupRank;
import io.torchstore.wire.JoinRequest;
import io.torchstore.wire.ListGroupsReply;

/** The calls on groups of processes, in the wire's types. */
public final class GroupCalls {
  private static final int HOST_BYTES = 253;
  private final Groups groups = new Groups(Ticker.systemTicker());

  Meetings.Seat join(JoinRequest request) {
    Limits.check("the size of a rank's word", request.getWord().size(), Limits.MEETING_WORD_BYTES);
    return groups.join(
        Records.key(request.getGroup()), request.getRank(), request.getSize(), request.getWord());
  }

  void attend(Attendance attendance) {
    GroupRank rank = attendance.getRank();
    Limits.check("the size of a host's name", Utf8.encodedLength(rank.getHost()), HOST_BYTES);
    groups.attend(
        new Groups.Identity(
            Records.key(attendance.getGroup()), attendance.getId(), attendance.getSize()),
        new Groups.Rank(rank.getRank(), rank.getHost(), rank.getBytesWritten()),
        attendance.getHasLeft());
  }

  public ListGroupsReply list() {
    var reply = ListGroupsReply.newBuilder();
    for (Groups.Listed each : groups.list()) {
      GroupInfo.Builder info =
          reply.addGroupsBuilder().setSize(each.group().size()).setFormed(each.formed());
      info.getGroupBuilder()
          .setSpace(each.group().name().space())
          .setName(each.group().name().name());
      for (Groups.Rank rank : each.ranks()) {
        info.addRanksBuilder()
            .setRank(rank.rank())
            .setHost(rank.host())
            .setBytesWritten(rank.bytesWritten());
      }
    }
    return reply.build();
  }
}
