package io.torchstore.controller.rpc;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.common.base.Ticker;
import com.google.common.base.Utf8;
import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.controller.meeting.Groups;
import io.torchstore.controller.meeting.Meetings;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.GroupHeartbeat;
import io.torchstore.wire.GroupInfo;
import io.torchstore.wire.GroupRank;
import io.torchstore.wire.JoinRequest;
import io.torchstore.wire.ListGroupsReply;
import io.torchstore.wire.MeetReply;
import io.torchstore.wire.MeetRequest;

/** The calls on groups of processes, in the wire's types. */
public final class GroupCalls {
  private static final int HOST_BYTES = 253;
  private final Groups groups = new Groups(Ticker.systemTicker());
  private final Meetings meetings = new Meetings();

  MeetReply meet(MeetRequest request) {
    ByteString word = checked(request.getWord());
    KeyName key = Records.key(request.getKey());
    Writer member = Records.member(request.getMember());
    return await(meetings.join(key, request.getTopic(), member, word), request.getWaitMillis());
  }

  MeetReply join(JoinRequest request) {
    ByteString word = checked(request.getWord());
    KeyName name = Records.key(request.getGroup());
    return await(
        groups.join(name, request.getRank(), request.getSize(), word), request.getWaitMillis());
  }

  private static ByteString checked(ByteString word) {
    Limits.check("the size of a rank's word", word.size(), Limits.MEETING_WORD_BYTES);
    return word;
  }

  private static MeetReply await(Meetings.Arrival arrival, long waitMillis) {
    Waits.onCallEnd(arrival::leave);
    if (!arrival
        .words()
        .handle((_, _) -> true)
        .completeOnTimeout(false, waitMillis, MILLISECONDS)
        .join()) {
      arrival.leave();
    }
    return MeetReply.newBuilder().addAllWords(StoreException.join(arrival.words())).build();
  }

  void attend(GroupHeartbeat heartbeat) {
    GroupRank rank = heartbeat.getRank();
    Limits.check("the size of a host's name", Utf8.encodedLength(rank.getHost()), HOST_BYTES);
    groups.attend(
        new Groups.Identity(
            Records.key(heartbeat.getGroup()), heartbeat.getId(), heartbeat.getSize()),
        new Groups.Rank(rank.getRank(), rank.getHost(), rank.getBytesWritten()),
        heartbeat.getHasLeft());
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
