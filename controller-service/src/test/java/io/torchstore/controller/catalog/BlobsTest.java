package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.BLOB_MISSING;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.controller.placement.Hints;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.layout.BlobId;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class BlobsTest {
  private static final ByteString BLOB = ByteString.copyFromUtf8("abcdef");
  private static final BlobId ID = BlobId.of(BLOB);

  private final Store store = new Store(16);

  private void send(int offset, String data) {
    store
        .apply(new Command.AddChunk(ID, BLOB.size(), offset, ByteString.copyFromUtf8(data)))
        .orThrow();
  }

  private void sendWhole(ByteString blob) {
    store.apply(new Command.AddChunk(BlobId.of(blob), blob.size(), 0, blob)).orThrow();
  }

  /** Enough to put the idle blobs over their budget. */
  private void sendLargeUnusedBlob() {
    sendWhole(ByteString.copyFrom(new byte[9 << 20]));
  }

  @Test
  void blobIsMissingUntilItsLastChunk() {
    send(0, "abc");
    assertRefused(BLOB_MISSING, () -> store.catalog.blob(ID));

    send(3, "def");

    assertThat(store.catalog.blob(ID)).isEqualTo(BLOB);
  }

  @Test
  void repeatedAndEarlyChunksAreIgnored() {
    send(0, "ab");
    send(0, "ab");
    send(4, "ef");

    assertThat(store.catalog.blobBytesHeld(ID)).isEqualTo(2);
  }

  @Test
  void blobThatDoesNotMatchItsHashCanBeSentAfresh() {
    send(0, "xxx");
    assertRefused(INVALID_INPUT, () -> send(3, "def"), "hash");

    send(0, "abcdef");

    assertThat(store.catalog.blob(ID)).isEqualTo(BLOB);
  }

  @ParameterizedTest
  @ValueSource(longs = {-1, Limits.BLOB_BYTES + 1L})
  void blobAboveTheLimitIsRefusedAtItsFirstChunk(long sizeBytes) {
    assertRefused(
        INVALID_INPUT, store.apply(new Command.AddChunk(ID, sizeBytes, 0, BLOB))::orThrow, "limit");
  }

  @Test
  void putCanBeRepeatedOnceItsBlobsHaveArrived() {
    Attempt put = store.lone(1).withoutBlobs();
    assertRefused(BLOB_MISSING, put::open);
    sendWhole(Shard.whole(1).layout);
    assertRefused(BLOB_MISSING, put::open);
    sendWhole(Shard.whole(1).schema);

    assertThat(put.put()).isEqualTo(store.newest().number());
  }

  @Test
  void blobThatIsNoLayoutIsRefused() {
    var put = store.lone(1).identity();
    var hints = new Hints(Set.of(), "", "", "", false, false);

    Outcome outcome =
        store.apply(
            new Command.Open(
                put,
                Instance.UNKNOWN,
                false,
                "client",
                ID,
                List.of(BLOB),
                0,
                "",
                0,
                false,
                hints,
                Optional.empty(),
                Checksums.NONE,
                Optional.empty()));

    assertRefused(INVALID_INPUT, outcome::orThrow, "malformed");
  }

  @Test
  void unusedBlobsGoAfterAWhileAndThoseInUseStay() {
    store.lone(1).put();
    send(0, "abcdef");
    sendLargeUnusedBlob();
    store.pass(1000);
    assertThat(store.catalog.blob(ID)).isEqualTo(BLOB);

    store.pass(60_000);

    assertRefused(BLOB_MISSING, () -> store.catalog.blob(ID));
    assertThat(store.lone(1).withoutBlobs().put()).isEqualTo(store.newest().number());
  }

  @Test
  void blobsOfADeletedKeyBecomeUnused() {
    store.lone(1).put();
    store.delete(KEY);
    sendLargeUnusedBlob();

    store.pass(60_000);

    assertRefused(BLOB_MISSING, store.lone(1).withoutBlobs()::open);
  }
}
