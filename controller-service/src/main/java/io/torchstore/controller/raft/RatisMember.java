package io.torchstore.controller.raft;

import com.google.common.base.Throwables;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.LogRecord;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.ratis.proto.RaftProtos.RaftPeerRole;
import org.apache.ratis.proto.RaftProtos.StartLeaderElectionRequestProto;
import org.apache.ratis.protocol.ClientId;
import org.apache.ratis.protocol.Message;
import org.apache.ratis.protocol.RaftClientAsynchronousProtocol;
import org.apache.ratis.protocol.RaftClientReply;
import org.apache.ratis.protocol.RaftClientRequest;
import org.apache.ratis.protocol.RaftGroup;
import org.apache.ratis.protocol.RaftGroupId;
import org.apache.ratis.protocol.RaftPeer;
import org.apache.ratis.protocol.RaftPeerId;
import org.apache.ratis.protocol.SetConfigurationRequest;
import org.apache.ratis.protocol.SnapshotManagementRequest;
import org.apache.ratis.protocol.TransferLeadershipRequest;
import org.apache.ratis.protocol.exceptions.ResourceUnavailableException;
import org.apache.ratis.server.DivisionInfo;
import org.apache.ratis.server.RaftConfiguration;
import org.apache.ratis.server.RaftServer;
import org.apache.ratis.server.protocol.TermIndex;
import org.apache.ratis.server.storage.RaftStorage;
import org.apache.ratis.statemachine.SnapshotInfo;
import org.apache.ratis.thirdparty.com.google.protobuf.UnsafeByteOperations;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Owns this member's Ratis server. A member's id there is its place among the addresses. */
final class RatisMember implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(RatisMember.class);

  /** Names Ratis's folder. Stores are told apart by their own ids. */
  private static final RaftGroupId GROUP = RaftGroupId.valueOf(new UUID(0, 1));

  private static final long SNAPSHOT_MILLIS = 600_000;
  private static final long TRANSFER_MILLIS = 3000;

  final RaftServer server;
  final RaftServer.Division division;
  private final ClientId client = ClientId.randomId();
  private final AtomicLong calls = new AtomicLong();

  RatisMember(LogSettings settings, CatalogMachine machine, Peers peers) throws IOException {
    TornTail.trim(folderOf(settings).resolve("current"));
    server =
        RaftServer.newBuilder()
            .setServerId(idOf(settings.self()))
            .setGroup(RaftGroup.valueOf(GROUP, peers(0, settings.size())))
            .setProperties(RaftSettings.of(settings))
            .setParameters(RatisNetwork.over(peers))
            .setStateMachine(machine)
            .setOption(RaftStorage.StartupOption.RECOVER)
            .build();
    try {
      server.start();
      division = server.getDivision(GROUP);
    } catch (IOException | RuntimeException failure) {
      server.close();
      throw failure;
    }
  }

  static Path folderOf(LogSettings settings) {
    return settings.folder().resolve(GROUP.getUuid().toString());
  }

  private static RaftPeerId idOf(int member) {
    return RaftPeerId.valueOf(Integer.toString(member));
  }

  private static List<RaftPeer> peers(int from, int to) {
    return IntStream.range(from, to)
        .mapToObj(member -> RaftPeer.newBuilder().setId(idOf(member)).build())
        .toList();
  }

  /** That of the group. During a change there are two, and a quorum of each decides. */
  List<Integer> sizes() {
    RaftConfiguration group = division.getRaftConf();
    return Stream.of(group.getCurrentPeers(), group.getPreviousPeers())
        .map(Collection::size)
        .filter(size -> size > 0)
        .toList();
  }

  /** The larger of those, or 0 while Ratis has only the addresses to go by. */
  int loggedSize() {
    return division.getRaftConf().getLogEntryIndex() < 0 ? 0 : Collections.max(sizes());
  }

  /** The first {@code voters} vote, and the rest up to {@code size} only get the log. */
  void reconfigure(int voters, int size) {
    var request =
        new SetConfigurationRequest(
            client,
            server.getId(),
            GROUP,
            calls.incrementAndGet(),
            peers(0, voters),
            peers(voters, size).stream()
                .map(
                    each -> RaftPeer.newBuilder(each).setStartupRole(RaftPeerRole.LISTENER).build())
                .toList());
    Throwable failure;
    try {
      failure = server.setConfiguration(request).getException();
    } catch (IOException refusal) {
      failure = refusal;
    }
    if (failure != null) {
      throw new StoreException(
          ErrorCode.UNAVAILABLE,
          "the group has not changed yet: " + failure.getMessage(),
          StoreException.UNTIL_DEADLINE);
    }
  }

  DivisionInfo info() {
    return division.getInfo();
  }

  /** Waits until the record is applied. After a refusal it may yet be. */
  Outcome commit(LogRecord record) {
    RaftClientRequest request =
        RaftClientRequest.newBuilder()
            .setClientId(client)
            .setServerId(server.getId())
            .setGroupId(GROUP)
            .setCallId(calls.incrementAndGet())
            .setType(RaftClientRequest.writeRequestType())
            .setMessage(Message.valueOf(UnsafeByteOperations.unsafeWrap(record.toByteArray())))
            .build();
    RaftClientReply reply;
    try {
      // The server would only pass each request to another thread first.
      reply = ((RaftClientAsynchronousProtocol) division).submitClientRequestAsync(request).join();
    } catch (IOException | CompletionException failure) {
      throw refusal(Throwables.getRootCause(failure));
    }
    if (reply.getMessage() instanceof CatalogMachine.Applied(Outcome outcome)) {
      return outcome;
    }
    throw refusal(reply.getException());
  }

  private static StoreException refusal(Throwable cause) {
    return new StoreException(
        ErrorCode.UNAVAILABLE,
        cause instanceof ResourceUnavailableException
            ? "the controller is overloaded: too many changes are waiting for its log"
            : "the catalog's log took no entry: " + cause,
        StoreException.UNTIL_DEADLINE);
  }

  void snapshot() {
    try {
      server.snapshotManagement(
          SnapshotManagementRequest.newCreate(
              client, server.getId(), GROUP, calls.incrementAndGet(), SNAPSHOT_MILLIS, 1));
    } catch (IOException failure) {
      couldNotSave(failure);
    }
  }

  void couldNotSave(Exception failure) {
    if (info().isAlive()) {
      LOG.warn("Could not save the catalog, so its log goes on growing: {}", failure.toString());
    }
  }

  /** The leader's place, or -1 if this member knows of none. */
  int leader() {
    RaftPeerId id = info().getLeaderId();
    return id == null ? -1 : Integer.parseInt(id.toString());
  }

  TermIndex lastEntry() {
    SnapshotInfo snapshot = division.getStateMachine().getLatestSnapshot();
    return Objects.requireNonNullElse(
        division.getRaftLog().getLastEntryTermIndex(),
        snapshot == null ? TermIndex.valueOf(0, -1) : snapshot.getTermIndex());
  }

  /** Stands for election at once, as when that leader hands over. */
  void succeed(int leader) {
    var request =
        StartLeaderElectionRequestProto.newBuilder().setLeaderLastEntry(lastEntry().toProto());
    request
        .getServerRequestBuilder()
        .setRequestorId(idOf(leader).toByteString())
        .setReplyId(server.getId().toByteString())
        .getRaftGroupIdBuilder()
        .setId(GROUP.toByteString());
    try {
      server.startLeaderElection(request.build());
    } catch (IOException failure) {
      LOG.debug("Could not stand for election: {}", failure.toString());
    }
  }

  boolean handOverTo(int member) {
    var request =
        new TransferLeadershipRequest(
            client, server.getId(), GROUP, calls.incrementAndGet(), idOf(member), TRANSFER_MILLIS);
    try {
      return server.transferLeadership(request).isSuccess();
    } catch (IOException failure) {
      return false;
    }
  }

  @Override
  public void close() throws IOException {
    server.close();
  }
}
