package io.torchstore.controller.raft;

import com.google.common.base.Throwables;
import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import io.grpc.stub.StreamObserver;
import io.torchstore.controller.catalog.Records;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.Envelope;
import io.torchstore.wire.log.RaftAnswer;
import io.torchstore.wire.log.RaftGrpc;
import io.torchstore.wire.log.RaftPart;
import io.torchstore.wire.log.Standing;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletionException;
import org.apache.ratis.proto.RaftProtos.AppendEntriesRequestProto;
import org.apache.ratis.proto.RaftProtos.InstallSnapshotRequestProto;
import org.apache.ratis.proto.RaftProtos.RequestVoteRequestProto;
import org.apache.ratis.proto.RaftProtos.StartLeaderElectionRequestProto;
import org.apache.ratis.thirdparty.com.google.protobuf.Message;

/** The gRPC face that a member shows to the others. It keeps from Ratis what must not count. */
final class RaftEndpoint extends RaftGrpc.RaftImplBase {
  private final LogSettings settings;
  private final MemberFile file;
  private final RatisMember member;
  private final Peers peers;
  private final Succession succession;
  private final Runnable commitAnEntry;

  RaftEndpoint(
      LogSettings settings,
      MemberFile file,
      RatisMember member,
      Peers peers,
      Succession succession,
      Runnable commitAnEntry) {
    this.settings = settings;
    this.file = file;
    this.member = member;
    this.peers = peers;
    this.succession = succession;
    this.commitAnEntry = commitAnEntry;
  }

  @Override
  public StreamObserver<RaftPart> deliver(StreamObserver<RaftAnswer> reply) {
    return new StreamObserver<>() {
      private RaftPart last = RaftPart.getDefaultInstance();
      private ByteString data = ByteString.EMPTY;

      @Override
      public void onNext(RaftPart part) {
        last = part;
        data = data.concat(part.getData());
      }

      @Override
      public void onError(Throwable cancelled) {}

      @Override
      public void onCompleted() {
        Rpc.answer(reply, () -> answer(last, data.toByteArray()));
      }
    };
  }

  private RaftAnswer answer(RaftPart part, byte[] request) {
    check(part.getEnvelope());
    try {
      byte[] reply = take(part.getKind(), request).toByteArray();
      return RaftAnswer.newBuilder().setData(UnsafeByteOperations.unsafeWrap(reply)).build();
    } catch (IOException | CompletionException failure) {
      throw new StoreException(ErrorCode.UNAVAILABLE, Throwables.getRootCause(failure).toString());
    }
  }

  private Message take(RaftPart.Kind kind, byte[] data) throws IOException {
    return switch (kind) {
      case REQUEST_VOTE -> {
        var request = RequestVoteRequestProto.parseFrom(data);
        long term = request.getCandidateTerm() + (request.getPreVote() ? 1 : 0);
        require(file.votes() && term > file.floor());
        yield member.server.requestVote(request);
      }
      case APPEND_ENTRIES -> {
        var request = AppendEntriesRequestProto.parseFrom(data);
        require(request.getLeaderTerm() >= file.floor());
        yield member.server.appendEntries(request);
      }
      case INSTALL_SNAPSHOT -> {
        var request = InstallSnapshotRequestProto.parseFrom(data);
        require(request.getLeaderTerm() >= file.floor());
        yield member.server.installSnapshot(request);
      }
      case START_LEADER_ELECTION -> {
        require(file.votes());
        yield member.server.startLeaderElection(StartLeaderElectionRequestProto.parseFrom(data));
      }
      default -> throw StoreException.invalid("a Raft message of a later release");
    };
  }

  private static void require(boolean safe) {
    if (!safe) {
      throw new StoreException(
          ErrorCode.UNAVAILABLE, "it is joining, with an empty folder", StoreException.BRIEFLY);
    }
  }

  @Override
  public void poll(Envelope envelope, StreamObserver<Standing> reply) {
    Rpc.answer(
        reply,
        () -> {
          check(envelope);
          List<String> unanswered = peers.unanswered(envelope.getTryMembers());
          return standing().toBuilder().addAllUnanswered(unanswered).build();
        });
  }

  @Override
  public void mark(Envelope envelope, StreamObserver<Standing> reply) {
    Rpc.answer(
        reply,
        () -> {
          check(envelope);
          commitAnEntry.run();
          return standing();
        });
  }

  private Standing standing() {
    // A member that starts to vote between these two must not be seen with its older term.
    boolean votes = file.votes();
    long floor = file.floor();
    return succession
        .describe(
            Standing.newBuilder()
                .setVotes(votes)
                .setFormat(Records.FORMAT)
                .setMembers(member.loggedSize())
                .setAddresses(settings.size())
                .setTerm(
                    Math.max(
                        member.info().getCurrentTerm(), floor == MemberFile.UNKNOWN ? 0 : floor))
                .setAppliedIndex(
                    member.division.getStateMachine().getLastAppliedTermIndex().getIndex()))
        .build();
  }

  private void check(Envelope envelope) {
    String own = file.storeId();
    boolean isForming = own.isEmpty() && envelope.getStoreId().isEmpty();
    if (settings.isLone()) {
      throw StoreException.invalid(
          "it is a lone controller. Give it the same --peers, or stop this member if a resize has removed it.");
    }
    if ((isForming && envelope.getMembers() != file.members())
        || envelope.getTo() != settings.self()) {
      throw StoreException.invalid(
          "it is member %d of %d, not %d of %d. Give all the same --peers, and each its own --member."
              .formatted(
                  settings.self(), settings.size(), envelope.getTo(), envelope.getMembers()));
    }
    if (!own.isEmpty() && !envelope.getStoreId().isEmpty() && !own.equals(envelope.getStoreId())) {
      throw StoreException.invalid("its folder is of another store, " + own);
    }
  }
}
