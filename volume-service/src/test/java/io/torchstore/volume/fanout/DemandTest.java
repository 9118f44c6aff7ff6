package io.torchstore.volume.fanout;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.ByteString;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.wire.FetchRequest;
import org.junit.jupiter.api.Test;

class DemandTest {
  private final Demand demand = new Demand();

  private boolean wants(String reader, long piece, String layout, long percent) {
    var wanted = FetchRequest.Wanted.newBuilder().setPiece(piece).setSizeBytes(100);
    wanted.setLayout(ByteString.copyFromUtf8(layout)).setWantedBytes(percent);
    return demand.add(new LeaseId(reader, true, piece), wanted.build());
  }

  @Test
  void readersAddUpAndARepeatedCallDoesNot() {
    assertThat(wants("a", 1, "layout", 25)).isFalse();
    assertThat(wants("a", 1, "layout", 25)).isFalse();
    assertThat(wants("b", 1, "layout", 15)).isTrue();
  }

  @Test
  void nextPieceOfALayoutIsPulledAtOnceUntilOneFallsShort() {
    wants("a", 1, "layout", 100);

    assertThat(wants("a", 2, "another", 10)).isFalse();
    assertThat(wants("a", 3, "layout", 10)).isTrue();
    assertThat(wants("a", 4, "layout", 10)).isFalse();
  }

  @Test
  void aNodeThatWantedOnlyHalfPullsNoMoreUnlessItWantsNearlyAll() {
    assertThat(wants("a", 1, "layout", 50)).isTrue();
    assertThat(demand.partialBytes(1)).isEqualTo(50);
    assertThat(wants("a", 2, "layout", 50)).isFalse();
    assertThat(wants("b", 2, "layout", 50)).isTrue();
    assertThat(demand.partialBytes(2)).isZero();
  }

  @Test
  void oldLayoutsAreForgotten() {
    wants("a", 0, "layout", 100);
    for (int piece = 1; piece <= Demand.REMEMBERED; piece++) {
      wants("a", piece, "layout " + piece, 100);
    }

    assertThat(wants("a", -1, "layout", 10)).isFalse();
  }
}
