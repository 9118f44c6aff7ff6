package io.torchstore.controller.raft;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.torchstore.wire.log.RaftPart.Kind;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Collection;
import java.util.concurrent.locks.LockSupport;
import org.apache.ratis.conf.Parameters;
import org.apache.ratis.proto.RaftProtos.AppendEntriesReplyProto;
import org.apache.ratis.proto.RaftProtos.AppendEntriesRequestProto;
import org.apache.ratis.proto.RaftProtos.InstallSnapshotReplyProto;
import org.apache.ratis.proto.RaftProtos.InstallSnapshotRequestProto;
import org.apache.ratis.proto.RaftProtos.RaftRpcRequestProto;
import org.apache.ratis.proto.RaftProtos.RequestVoteReplyProto;
import org.apache.ratis.proto.RaftProtos.RequestVoteRequestProto;
import org.apache.ratis.proto.RaftProtos.StartLeaderElectionReplyProto;
import org.apache.ratis.proto.RaftProtos.StartLeaderElectionRequestProto;
import org.apache.ratis.protocol.RaftPeer;
import org.apache.ratis.protocol.RaftPeerId;
import org.apache.ratis.rpc.RpcFactory;
import org.apache.ratis.rpc.RpcType;
import org.apache.ratis.server.RaftServer;
import org.apache.ratis.server.RaftServerRpc;
import org.apache.ratis.server.ServerFactory;
import org.apache.ratis.thirdparty.com.google.protobuf.Message;

/**
 * Ratis's network layer, over the members' gRPC ports, so that it has their tokens and their TLS.
 * Ratis's own would open a port that takes commands from anyone. Ratis makes it by its class's
 * name.
 */
public final class RatisNetwork implements RpcType {
  private static final String PEERS = "torchstore.peers";

  static Parameters over(Peers peers) {
    var parameters = new Parameters();
    parameters.put(PEERS, peers, Peers.class);
    return parameters;
  }

  @Override
  public String name() {
    return RatisNetwork.class.getName();
  }

  @Override
  public RpcFactory newFactory(Parameters parameters) {
    return new Sender(this, parameters.getNonNull(PEERS, Peers.class));
  }

  private record Sender(RpcType type, Peers peers) implements ServerFactory, RaftServerRpc {
    @Override
    public RequestVoteReplyProto requestVote(RequestVoteRequestProto request) throws IOException {
      return RequestVoteReplyProto.parseFrom(
          send(Kind.REQUEST_VOTE, request.getServerRequest(), request));
    }

    @Override
    public AppendEntriesReplyProto appendEntries(AppendEntriesRequestProto request)
        throws IOException {
      return AppendEntriesReplyProto.parseFrom(
          send(Kind.APPEND_ENTRIES, request.getServerRequest(), request));
    }

    @Override
    public InstallSnapshotReplyProto installSnapshot(InstallSnapshotRequestProto request)
        throws IOException {
      try {
        return InstallSnapshotReplyProto.parseFrom(
            send(Kind.INSTALL_SNAPSHOT, request.getServerRequest(), request));
      } catch (IOException failure) {
        // Ratis would read the file and try again at once, for as long as the member is away.
        LockSupport.parkNanos(MILLISECONDS.toNanos(RaftSettings.RETRY_MILLIS));
        throw failure;
      }
    }

    @Override
    public StartLeaderElectionReplyProto startLeaderElection(
        StartLeaderElectionRequestProto request) throws IOException {
      return StartLeaderElectionReplyProto.parseFrom(
          send(Kind.START_LEADER_ELECTION, request.getServerRequest(), request));
    }

    private byte[] send(Kind kind, RaftRpcRequestProto header, Message request) throws IOException {
      int to = Integer.parseInt(header.getReplyId().toStringUtf8());
      return peers.deliver(to, kind, request.toByteArray());
    }

    @Override
    public RpcType getRpcType() {
      return type;
    }

    @Override
    public RaftServerRpc newRaftServerRpc(RaftServer server) {
      return this;
    }

    @Override
    public InetSocketAddress getInetSocketAddress() {
      return new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    }

    @Override
    public void start() {}

    @Override
    public void addRaftPeers(Collection<RaftPeer> added) {}

    @Override
    public void handleException(RaftPeerId peer, Exception failure, boolean reconnect) {}

    @Override
    public void close() {}
  }
}
