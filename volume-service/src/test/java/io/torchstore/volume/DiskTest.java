package io.torchstore.volume;

import static io.torchstore.volume.Cluster.MIB;
import static io.torchstore.volume.Cluster.eventually;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.volume.disk.DataFolder;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.PieceInfo;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Volumes with disks, among other volumes. */
@Timeout(90)
class DiskTest {
  private Cluster cluster;
  private Client client;

  @BeforeEach
  void start(@TempDir Path folder) throws IOException {
    cluster = new Cluster(folder);
    cluster.diskBytes = Optional.of(64L * MIB);
    client = cluster.client;
  }

  @AfterEach
  void stop() throws Exception {
    cluster.close();
  }

  @Test
  void pieceMakesWayForACopyAndIsPulledFromDisk() throws IOException {
    Node small = cluster.volume("small", 4 * MIB);
    Node large = cluster.volume("large", 16 * MIB);
    PieceInfo own = client.put(small, "own", 3 * MIB);
    eventually("it is verified", () -> small.onDisk("scrubbed.bytes") == 3 * MIB);

    client.assertFetches(small, client.put(large, "other", 3 * MIB));
    client.assertFetches(large, own);

    assertThat(small.onDisk("loaded.bytes")).isEqualTo(3 * MIB);
    assertThat(small.onDisk("written.bytes")).as("a copy is not written").isEqualTo(3 * MIB);
  }

  @Test
  void drainMovesAPieceFromDiskToDisk() throws IOException {
    Node source = cluster.volume("source", 4 * MIB);
    Node target = cluster.volume("target", 4 * MIB);
    PieceInfo piece = client.put(source, "k", MIB);
    eventually("it is written", () -> source.onDisk("used.bytes") == MIB);

    client.ask(
        ControllerGrpc.getDrainMethod(),
        DrainRequest.newBuilder().setRequestId("r").setVolume("source").setDraining(true).build());

    eventually("it has moved", () -> client.holders("k").equals(List.of("target")));
    eventually("the target has written it", () -> target.onDisk("used.bytes") == MIB);
    eventually("the source has not", () -> source.onDisk("used.bytes") == 0);
    client.assertFetches(target, piece);
  }

  @Test
  void folderOfAnotherStoreIsRefusedAndStaysThatStores() throws Exception {
    Path path = cluster.folder.resolve("stray/volume");
    try (DataFolder folder = DataFolder.open(path, "stray")) {
      folder.join("elsewhere");
    }

    Node stray = cluster.startVolume("stray", MIB);

    assertThat(stray.volumes.refusal().join())
        .hasMessageContaining(path + " holds the data of store elsewhere");
    assertThat(path.resolve("label")).content().contains("store=elsewhere");
    assertThat(client.volumes()).isEmpty();
  }
}
