package io.torchstore.transport.ucx;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

final class DevicesTest {
  @TempDir Path root;

  private void write(String file, String text) throws IOException {
    Files.createDirectories(root.resolve(file).getParent());
    Files.writeString(root.resolve(file), text + "\n");
  }

  private void session(String name, String place, int node) throws IOException {
    write("sys/devices/" + place + "/numa_node", Integer.toString(node));
    Files.createDirectories(root.resolve(name).getParent());
    Files.createSymbolicLink(root.resolve(name), root.resolve("sys/devices/" + place));
  }

  private void nic(int number, String place, int node, String state) throws IOException {
    session("sys/class/infiniband/mlx5_" + number + "/device", place, node);
    write("sys/class/infiniband/mlx5_" + number + "/ports/1/state", state);
    write("sys/class/infiniband_verbs/uverbs" + number + "/ibdev", "mlx5_" + number);
    write("dev/infiniband/uverbs" + number, "");
  }

  private String gpu(String place, int node) throws IOException {
    String address = Path.of(place).getFileName().toString();
    session("sys/bus/pci/devices/" + address, place, node);
    session("sys/bus/pci/drivers/nvidia/" + address, place, node);
    return address;
  }

  private List<String> ports(Map<String, String> environment) {
    return new Devices(root, environment).rdmaPorts();
  }

  @Test
  void onlyActivePortsThatTheProcessMayOpenAndTheUserAllowsCount() throws IOException {
    assertThat(ports(Map.of())).isEmpty();
    for (int number = 0; number < 4; number++) {
      nic(number, "pci0000:00/0000:0" + number + ":00.0", 0, number == 1 ? "1: DOWN" : "4: ACTIVE");
    }
    Files.delete(root.resolve("dev/infiniband/uverbs2"));
    assertThat(ports(Map.of())).containsExactly("mlx5_0:1", "mlx5_3:1");
    assertThat(ports(Map.of("UCX_NET_DEVICES", "eth0,mlx5_3:1"))).containsExactly("mlx5_3:1");
    assertThat(ports(Map.of("UCX_NET_DEVICES", "^mlx5_3:1"))).containsExactly("mlx5_0:1");
    assertThat(ports(Map.of("UCX_TLS", "cuda,rc_x"))).hasSize(2);
    assertThat(ports(Map.of("UCX_TLS", "^ud"))).hasSize(2);
    assertThat(ports(Map.of("UCX_TLS", "tcp,cuda"))).isEmpty();
    assertThat(ports(Map.of("UCX_TLS", "^ib"))).isEmpty();
  }

  @Test
  void slowerPortsAndThoseOfAnotherLinkLayerAreLeftOut() throws IOException {
    List<String> kinds =
        List.of(
            "400 Ethernet", "400 InfiniBand", "2.5 InfiniBand", "400 InfiniBand", "50 InfiniBand");
    for (int number = 0; number < kinds.size(); number++) {
      nic(number, "pci0000:00/0000:0" + number + ":00.0", 0, "4: ACTIVE");
      String port = "sys/class/infiniband/mlx5_" + number + "/ports/1/";
      write(port + "rate", kinds.get(number).replaceFirst(" .*", " Gb/sec (4X)"));
      write(port + "link_layer", kinds.get(number).replaceFirst(".* ", ""));
    }
    assertThat(ports(Map.of())).containsExactly("mlx5_1:1", "mlx5_3:1");
  }

  @Test
  void aKeyNamesANicOnlyIfSomeDomainsPartOfItIsNotEmpty() {
    Stream.of("0000000000000000 00", "0400000000000000 01 00 07", "0600000000000000 01 00 00 07")
        .forEach(
            key -> assertThat(Verbs.namesANic(ByteString.fromHex(key.replace(" ", "")))).isFalse());
    assertThat(Verbs.namesANic(ByteString.fromHex("060000000000000001" + "00" + "02abcd")))
        .isTrue();
  }

  @Test
  void aGpuGetsTheNicOnItsSwitchElseOnItsNodeAndSharesEqualOnesOut() throws IOException {
    nic(0, "pci0000:10/0000:10:01.0/0000:11:00.0/0000:13:00.0", 0, "4: ACTIVE");
    nic(1, "pci0000:10/0000:10:02.0/0000:21:00.0/0000:24:00.0", 0, "4: ACTIVE");
    nic(2, "pci0000:10/0000:10:02.0/0000:21:00.0/0000:25:00.0", 0, "4: ACTIVE");
    nic(3, "pci0000:80/0000:80:01.0/0000:81:00.0", 1, "4: ACTIVE");
    List<String> gpus =
        List.of(
            gpu("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0", 0),
            gpu("pci0000:10/0000:10:02.0/0000:21:00.0/0000:22:00.0", 0),
            gpu("pci0000:10/0000:10:02.0/0000:21:00.0/0000:23:00.0", 0),
            gpu("pci0000:c0/0000:c0:01.0/0000:c1:00.0", 1));
    var devices = new Devices(root, Map.of());
    assertThat(gpus.stream().map(gpu -> devices.nearest(devices.rdmaPorts(), gpu)))
        .containsExactly("mlx5_0:1", "mlx5_2:1", "mlx5_1:1", "mlx5_3:1");
  }

  @Test
  void gpuDirectNeedsAKernelModule() throws IOException {
    write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module");
    assertThat(new Devices(root, Map.of()).hasGpuDirect()).isFalse();
    write("sys/module/nvidia_peermem/version", "580");
    assertThat(new Devices(root, Map.of()).hasGpuDirect()).isTrue();
  }

  @Test
  void aLoopbackStoreGetsLoopbackUnlessTheUserSaysOtherwise() {
    assertThat(new Devices(root, Map.of()).interfaceToward("127.0.0.5")).isEqualTo("lo");
    assertThat(new Devices(root, Map.of("UCX_NET_DEVICES", "eth7")).interfaceToward("127.0.0.1"))
        .isEqualTo("eth7");
  }

  @Test
  void aHostWhoseUcxCannotBeLoadedLosesOnlyThisTransport() throws IOException {
    write("libucp.so.0", "");
    try (var other = new OtherProcess(Map.of("LD_LIBRARY_PATH", root.toString()))) {
      assertThat(other.firstLine)
          .startsWith("TRANSPORT_UNAVAILABLE: on the volume, UCX cannot be loaded")
          .contains("libucp.so.0");
      assertThat(other.nextLine()).isEqualTo("loaded early: false");
    }
  }
}
