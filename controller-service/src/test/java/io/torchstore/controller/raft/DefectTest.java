package io.torchstore.controller.raft;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.protobuf.ByteString;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.Checksums;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.Sample;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.log.LogRecord;
import java.nio.file.Path;
import java.util.Collections;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.util.FileSystemUtils;

/** A record that the catalog fails to apply, after it has changed and announced something. */
@Timeout(60)
class DefectTest {
  @TempDir Path root;
  private final Watchers watchers = new Watchers(new CopyDirectory(), _ -> {});

  private static Outcome failingAtDrains(Catalog catalog, LogRecord record) {
    Outcome outcome = CatalogMachine.Rules.OF_THIS_RELEASE.apply(catalog, record);
    if (record.hasDrain()) {
      throw new IllegalStateException("planted");
    }
    return outcome;
  }

  private CatalogLog open(String folder) {
    return new CatalogLog(
        LogSettings.lone(root.resolve(folder), true),
        new Settings(2, 600_000, 1, 600_000, 600_000, true),
        DefectTest::failingAtDrains,
        watchers,
        Credentials.NONE,
        new SimpleMeterRegistry());
  }

  private static BlobId add(CatalogLog log, String text) {
    ByteString data = ByteString.copyFromUtf8(text);
    var chunk = BlobChunk.newBuilder().setHash(BlobId.of(data).hash()).setData(data);
    log.submit(LogRecord.newBuilder().setAddChunk(chunk.setSizeBytes(data.size())));
    return BlobId.of(data);
  }

  @Test
  void recordIsUndoneAndRefusedAndTheStoreGoesOnAlsoAtAReplay() throws Exception {
    BlobId saved;
    try (CatalogLog log = open("running")) {
      saved = add(log, "saved");
    }
    BlobId logged;
    BlobId later;
    try (CatalogLog log = open("running")) {
      var register = LogRecord.newBuilder();
      register
          .getRegisterBuilder()
          .getVolumeBuilder()
          .addPools(PoolInfo.newBuilder().setCapacityBytes(1 << 20))
          .getRefBuilder()
          .setId("v");
      log.submit(register);
      logged = add(log, "logged");
      CompletableFuture<Boolean> announced = watchers.nextWayMade();
      var drain = DrainRequest.newBuilder().setRequestId("r").setVolume("v").setDraining(true);

      FileSystemUtils.copyRecursively(root.resolve("running"), root.resolve("before"));
      assertThatThrownBy(() -> log.submit(LogRecord.newBuilder().setDrain(drain)))
          .hasMessageContainingAll("changed nothing", "planted");

      assertThat(announced).isNotDone();
      assertThat(log.<Boolean>read(catalog -> catalog.isDraining("v"))).isFalse();
      later = add(log, "later");
      copyLog("running", "before");
    }

    try (CatalogLog log = open("before")) {
      assertThat(Stream.of(saved, logged, later).map(id -> log.read(it -> it.blobBytesHeld(id))))
          .containsExactly(5L, 6L, 5L);
      assertThat(log.<Boolean>read(catalog -> catalog.isDraining("v"))).isFalse();
    }
  }

  /** Without the snapshot that the defect causes, so that the record is replayed. */
  private void copyLog(String from, String to) throws Exception {
    Path log =
        root.resolve(from)
            .relativize(RatisMember.folderOf(LogSettings.lone(root.resolve(from), true)))
            .resolve("current");
    FileSystemUtils.copyRecursively(root.resolve(from).resolve(log), root.resolve(to).resolve(log));
  }

  @Test
  void recordThatOnlyAnEarlierFormatWouldRefuseIsRefusedWhileThatIsInUse() {
    var seal =
        SealedPiece.newBuilder().setPutId("put").setChecksums(Checksums.getDefaultInstance());
    seal.addAllSamples(Collections.nCopies(Limits.SAMPLES + 1, Sample.getDefaultInstance()));
    LogRecord record = LogRecord.newBuilder().setSeal(seal).build();

    Records.check(record, 2);
    assertThatThrownBy(() -> Records.check(record, 1)).hasMessageContaining("number of samples");
  }
}
