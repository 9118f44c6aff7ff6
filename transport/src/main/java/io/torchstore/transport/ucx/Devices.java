package io.torchstore.transport.ucx;

import java.io.IOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Which of a host's devices UCX is to use.
 *
 * @param root where /sys, /dev and /proc lie
 */
record Devices(Path root, Map<String, String> environment) {
  static final Devices HERE = new Devices(Path.of("/"), System.getenv());

  /**
   * The fastest of the active ports, such as "mlx5_0:1", that this process may open and UCX's
   * settings allow, and of those the ones with the commonest link layer. Others are for storage or
   * management.
   */
  List<String> rdmaPorts() {
    var ports = new ArrayList<String>();
    // A container sees the host's devices in sysfs, whether or not it was given them.
    for (String verbs : names("sys/class/infiniband_verbs")) {
      if (allowsRdma() && Files.isWritable(root.resolve("dev/infiniband/" + verbs))) {
        String device = text(root.resolve("sys/class/infiniband_verbs", verbs, "ibdev"));
        String folder = "sys/class/infiniband/" + device + "/ports";
        for (String port : names(folder)) {
          if (text(root.resolve(folder, port, "state")).endsWith(" ACTIVE")) {
            ports.add(device + ":" + port);
          }
        }
      }
    }
    return ports.stream()
        .filter(this::isAllowed)
        .sorted()
        .collect(
            Collectors.groupingBy(
                port -> about(port, "link_layer") + " " + gigabits(port),
                TreeMap::new,
                Collectors.toList()))
        .values()
        .stream()
        .max(
            Comparator.comparingDouble((List<String> alike) -> gigabits(alike.getFirst()))
                .thenComparingInt(List::size))
        .orElse(List.of());
  }

  private String about(String port, String what) {
    return text(root.resolve("sys/class/infiniband", port.replace(":", "/ports/"), what));
  }

  /** The file reads like "400 Gb/sec (4X NDR)". */
  private double gigabits(String port) {
    return Double.parseDouble("0" + about(port, "rate").replaceFirst(" .*", ""));
  }

  private boolean allowsRdma() {
    String listed = environment.getOrDefault("UCX_TLS", "all");
    return listed.startsWith("^")
        ? !listed.matches("\\^(.*,)?(ib|rc)(,.*)?")
        : listed.matches("(.*,)?(all|ib|rc|dc|ud|srd).*");
  }

  private boolean isAllowed(String port) {
    String listed = environment.getOrDefault("UCX_NET_DEVICES", "all");
    boolean isNamed = ("," + listed.replace("^", "") + ",").contains("," + port + ",");
    return listed.equals("all") || isNamed != listed.startsWith("^");
  }

  /**
   * The port that shares the most PCI bridges with the GPU at a bus address, else its NUMA node.
   * GPUs that have several as near take one each in turn.
   */
  String nearest(List<String> ports, String gpu) {
    Path place = real(root.resolve("sys/bus/pci/devices", gpu));
    int best = ports.stream().mapToInt(port -> closeness(port, place)).max().orElseThrow();
    List<String> tied = ports.stream().filter(port -> closeness(port, place) == best).toList();
    long earlier =
        names("sys/bus/pci/drivers/nvidia").stream()
            .filter(each -> each.contains(":") && each.compareTo(gpu) < 0)
            .count();
    return tied.get((int) (earlier % tied.size()));
  }

  private int closeness(String port, Path gpu) {
    String device = port.substring(0, port.indexOf(':'));
    Path card = real(root.resolve("sys/class/infiniband", device, "device"));
    int shared = 0;
    while (shared < card.getNameCount()
        && shared < gpu.getNameCount()
        && card.getName(shared).equals(gpu.getName(shared))) {
      shared++;
    }
    boolean sameNode = text(card.resolve("numa_node")).equals(text(gpu.resolve("numa_node")));
    return 2 * shared + (sameNode ? 1 : 0);
  }

  /** Whether the kernel lets a NIC reach GPU memory: by a peer module, or by dma-buf. */
  boolean hasGpuDirect() {
    return Files.exists(root.resolve("sys/module/nvidia_peermem"))
        || Files.exists(root.resolve("sys/module/nv_peer_mem"))
        || text(root.resolve("proc/driver/nvidia/version")).contains("Open Kernel Module");
  }

  /** The network interface that has the address from which this process reaches a host. */
  String interfaceToward(String host) {
    if (environment.containsKey("UCX_NET_DEVICES")) {
      return environment.get("UCX_NET_DEVICES");
    }
    try (var probe = new DatagramSocket(null)) {
      probe.connect(new InetSocketAddress(InetAddress.getByName(host), 9)); // It sends nothing.
      InetAddress own = probe.getLocalAddress();
      NetworkInterface found = NetworkInterface.getByInetAddress(own);
      if (own.isLoopbackAddress() || found != null) {
        return own.isLoopbackAddress() ? "lo" : found.getName();
      }
      throw Library.unavailable(own + " is the address of no interface: set UCX_NET_DEVICES");
    } catch (IOException unreachable) {
      throw Library.unavailable("there is no route to %s (%s)".formatted(host, unreachable));
    }
  }

  private List<String> names(String folder) {
    try (Stream<Path> entries = Files.list(root.resolve(folder))) {
      return entries.map(each -> each.getFileName().toString()).toList();
    } catch (IOException _) {
      return List.of();
    }
  }

  private static Path real(Path path) {
    try {
      return path.toRealPath();
    } catch (IOException _) {
      return path;
    }
  }

  private static String text(Path file) {
    try {
      return Files.readString(file).strip();
    } catch (IOException _) {
      return "";
    }
  }
}
