package io.torchstore.controller.raft;

import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.LogRecord;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.InstantSource;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.apache.ratis.protocol.ClientId;
import org.apache.ratis.protocol.Message;
import org.apache.ratis.protocol.RaftClientAsynchronousProtocol;
import org.apache.ratis.protocol.RaftClientReply;
import org.apache.ratis.protocol.RaftClientRequest;
import org.apache.ratis.protocol.RaftGroup;
import org.apache.ratis.protocol.RaftGroupId;
import org.apache.ratis.protocol.RaftPeer;
import org.apache.ratis.server.RaftServer;
import org.apache.ratis.server.storage.RaftStorage;
import org.apache.ratis.thirdparty.com.google.protobuf.UnsafeByteOperations;

/** The catalog behind a one-member Ratis group: the only way to change it or to read it. */
public final class CatalogLog implements AutoCloseable {
  private static final long ELECTION_SECONDS = 60;

  private final InstantSource clock;
  private final Alarm alarm;
  private final CatalogMachine machine;
  private final RaftServer server;
  private final RaftClientAsynchronousProtocol member;
  private final RaftMeters meters;
  private final RaftGroupId group = RaftGroupId.randomId();
  private final ClientId client = ClientId.randomId();
  private final AtomicLong calls = new AtomicLong();

  /** Returns once this member leads. */
  public CatalogLog(Catalog catalog, Path folder, InstantSource clock, MeterRegistry registry) {
    this.clock = clock;
    alarm =
        new Alarm(clock, () -> submit(LogRecord.newBuilder().setTick(Done.getDefaultInstance())));
    machine = new CatalogMachine(catalog, alarm::setFor);
    RaftPeer self = RaftPeer.newBuilder().setId("0").build();
    try {
      server =
          RaftServer.newBuilder()
              .setServerId(self.getId())
              .setGroup(RaftGroup.valueOf(group, self))
              .setProperties(RaftSettings.forLoneMember(folder))
              .setStateMachine(machine)
              .setOption(RaftStorage.StartupOption.FORMAT)
              .build();
      server.start();
      // The server would only pass each request to another thread first.
      member = (RaftClientAsynchronousProtocol) server.getDivision(group);
      meters = new RaftMeters(server.getDivision(group), registry);
    } catch (IOException failure) {
      throw new UncheckedIOException("cannot start the catalog's log in " + folder, failure);
    }
    machine.leading.orTimeout(ELECTION_SECONDS, TimeUnit.SECONDS).join();
  }

  /** Logs a command and waits until it is applied. A refusal is thrown. */
  public Outcome submit(LogRecord.Builder command) {
    LogRecord record = command.setTimeMillis(clock.millis()).build();
    // What is past a limit is refused here, and never reaches the log.
    Records.command(record);
    RaftClientRequest request =
        RaftClientRequest.newBuilder()
            .setClientId(client)
            .setServerId(server.getId())
            .setGroupId(group)
            .setCallId(calls.incrementAndGet())
            .setType(RaftClientRequest.writeRequestType())
            .setMessage(Message.valueOf(UnsafeByteOperations.unsafeWrap(record.toByteArray())))
            .build();
    long startNanos = System.nanoTime();
    RaftClientReply reply;
    try {
      reply = member.submitClientRequestAsync(request).join();
    } catch (IOException | CompletionException failure) {
      throw unavailable(failure);
    }
    if (reply.getMessage() instanceof CatalogMachine.Applied(Outcome outcome)) {
      meters.committed(startNanos);
      return outcome.orThrow();
    }
    throw unavailable(reply.getException());
  }

  private static StoreException unavailable(Exception cause) {
    return new StoreException(ErrorCode.UNAVAILABLE, "the catalog's log took no entry: " + cause);
  }

  /**
   * Runs a query between commands. It sees every command that has been answered, since the only
   * member applies each before it answers.
   */
  public <T> T read(Function<Catalog, T> query) {
    return machine.read(query);
  }

  public long nowMillis() {
    return clock.millis();
  }

  @Override
  public void close() throws IOException {
    alarm.close();
    server.close();
  }
}
