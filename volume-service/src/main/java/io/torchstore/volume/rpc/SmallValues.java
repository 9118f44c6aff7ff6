package io.torchstore.volume.rpc;

import com.google.common.collect.Lists;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.transport.grpc.GrpcTransport;
import io.torchstore.volume.ledger.Arrivals;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.GetRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.Stored;
import io.torchstore.wire.Values;
import java.util.List;

/** Answers the calls that carry whole values, and ask the controller on their client's behalf. */
record SmallValues(Arrivals arrivals, ControllerClient controller, Traffic traffic) {
  Stored put(PutRequest request) {
    Limits.check("the number of values", request.getValuesCount(), Limits.PAGE_ITEMS);
    List<ByteString> data = Lists.transform(request.getValuesList(), PutRequest.Value::getData);
    Arrivals.Batch batch = arrivals.add(data);
    // Even with none of them, since an earlier attempt may have stored some.
    PutRequest.Builder report = request.toBuilder().clearValues();
    for (PutRequest.Value value : request.getValuesList().subList(0, batch.size())) {
      report.addValues(value.toBuilder().clearData().setSizeBytes(value.getData().size()));
    }
    Stored stored = controller.reportStored(report.build(), batch);
    for (ByteString each : data.subList(0, Math.min(stored.getCount(), batch.size()))) {
      traffic.count(GrpcTransport.NAME, true, each.size());
    }
    return stored;
  }

  Values get(GetRequest request) {
    Values found = controller.locateAll(request.getKeys(), Bearer.CURRENT.get().token());
    var reply = Values.newBuilder().addAllBlobs(found.getBlobsList());
    for (Values.Value value : found.getValuesList()) {
      Located located = value.getLocated();
      ByteString data =
          located.getPiecesCount() == 1
              ? arrivals.read(located.getPieces(0).getId()).orElse(null)
              : null;
      if (data == null) {
        reply.addValues(value);
      } else {
        reply.addValues(
            Values.Value.newBuilder().setData(data).setLocated(located.toBuilder().clearVolumes()));
        traffic.count(GrpcTransport.NAME, false, data.size());
      }
    }
    return reply.build();
  }
}
