package io.torchstore.transport.tcp;

import io.torchstore.transport.DeltaTransport;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.DataRequest;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.MemorySegment;

/** Plain sockets. Its connections last as long as the session that they serve. */
public final class TcpTransport implements DeltaTransport {
  public static final String NAME = "tcp";

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public boolean readsFiles() {
    return true;
  }

  @Override
  public boolean readsOffers() {
    return true;
  }

  @Override
  public Exporter serve(VolumeContext volumes) {
    return new TcpExporter(volumes);
  }

  @Override
  public void read(Leased piece, Runs runs, MemorySegment target) {
    exchange(
        piece,
        runs,
        connection -> {
          connection.send(request(piece).setRead(piece.chunk(runs)).build());
          Connections.reply(connection);
          connection.receive(target.asSlice(0, runs.sizeBytes()).asByteBuffer());
          return target;
        });
  }

  @Override
  public void write(Leased piece, Runs runs, MemorySegment source) {
    exchange(
        piece,
        runs,
        connection -> {
          connection.send(request(piece).setWrite(piece.chunk(runs)).build());
          connection.send(source.asSlice(0, runs.sizeBytes()).asByteBuffer());
          return Connections.reply(connection);
        });
  }

  @Override
  public Delta readDelta(Leased piece, DeltaRequest request) {
    return connections(piece)
        .exchange(
            piece.patience(),
            connection -> {
              connection.send(request(piece).setDelta(request).build());
              return Delta.parseFrom(Connections.reply(connection));
            });
  }

  private static DataRequest.Builder request(Leased piece) {
    return DataRequest.newBuilder().setToken(piece.session().credentials().token());
  }

  private void exchange(Leased piece, Runs runs, Connections.Exchange<?> exchange) {
    if (runs.sizeBytes() > 0) {
      connections(piece).exchange(piece.patience(), exchange);
    }
  }

  private Connections connections(Leased piece) {
    // A holder that answers Attach and cannot be reached on its data port is behind a firewall.
    return piece
        .session()
        .attachedForAllArenas(
            name(),
            piece.grant().getOnDisk() ? 0 : piece.grant().getExtents(0).getArena(),
            Connections.class,
            handle ->
                new Connections(
                    handle, piece.session().credentials(), ErrorCode.TRANSPORT_UNAVAILABLE),
            piece.patience());
  }
}
