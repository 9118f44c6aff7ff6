package io.torchstore.protocol.access;

import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.VolumeGrpc;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;

/** What a token allows. Each role includes those before it. */
public enum Role {
  READ,
  WRITE,
  ADMIN;

  private static final Map<String, Role> BY_METHOD = new HashMap<>();

  static {
    String controller = ControllerGrpc.SERVICE_NAME;
    READ.mayCall(controller, "Describe", "GetStatus", "GetBlobs", "Locate", "Inspect", "Wait");
    READ.mayCall(controller, "Ping", "ListVersions", "ListKeys", "Meet", "Report", "ListGroups");
    READ.mayCall(controller, "ReportReader", "ListReaders", "LocateAll", "DescribeQueue");
    WRITE.mayCall(controller, "Settle", "Take", "UpdateTake");
    WRITE.mayCall(
        controller, "PutBlob", "Open", "Abandon", "Heartbeat", "Retract", "Delete", "Pin");
    // Ranks get handles to each other's memory.
    WRITE.mayCall(controller, "Join", "Attend");

    String volume = VolumeGrpc.SERVICE_NAME;
    READ.mayCall(volume, "Lease", "Fetch", "Confirm", "Release", "Renew", "Read", "Report");
    READ.mayCall(volume, "ReadDelta", "KeepBase", "ListLeaseholders", "Get");
    // The volume asks for more, by what these request.
    READ.mayCall(volume, "Attach", "Transfer", "Prepare");
    WRITE.mayCall(volume, "Reserve", "Seal", "Store", "Put", "Write");
  }

  private void mayCall(String service, String... methods) {
    for (String method : methods) {
      BY_METHOD.put(service + "/" + method, this);
    }
  }

  /** The least role for a gRPC method. What is not listed, as all that volumes say, is admin's. */
  public static Role neededFor(String fullMethodName) {
    return BY_METHOD.getOrDefault(fullMethodName, ADMIN);
  }

  public boolean includes(Role other) {
    return compareTo(other) >= 0;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
