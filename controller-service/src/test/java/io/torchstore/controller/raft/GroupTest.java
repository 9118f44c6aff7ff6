package io.torchstore.controller.raft;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.google.common.io.MoreFiles;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.ControllerStatus;
import io.torchstore.wire.ControllerStatus.State;
import io.torchstore.wire.ErrorCode;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.util.FileSystemUtils;

@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class GroupTest {
  @TempDir Path folder;
  private final List<String> addresses = new ArrayList<>();
  private final Map<Integer, Member> members = new TreeMap<>();

  /** How many addresses a member is started with. */
  private int size;

  @Timeout(60)
  @BeforeEach
  void startAll(TestInfo test) throws Exception {
    size = test.getTags().contains("five") ? 5 : 3;
    for (int each = 0; each < 7; each++) {
      // Below the ports that the kernel hands out, so that no connection takes a stopped member's.
      for (int port = 12_000 + addresses.size() * 500; addresses.size() == each; port++) {
        try (var _ = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
          addresses.add("127.0.0.1:" + port);
        } catch (IOException _) {
          // It is taken.
        }
      }
    }
    for (int each = 0; each < size; each++) {
      start(each);
    }
    eventually(() -> members.values().stream().allMatch(each -> each.parts.log.joined().isDone()));
  }

  @AfterEach
  void stopAll() throws Exception {
    for (Member member : members.values()) {
      member.close();
    }
    members.clear();
  }

  private Member start(int place) throws IOException {
    members.put(
        place,
        new Member(
            new LogSettings(folder.resolve("m" + place), true, addresses.subList(0, size), place)));
    return members.get(place);
  }

  private void stop(int place) throws InterruptedException {
    members.remove(place).close();
  }

  private void wipe(int place) throws IOException {
    FileSystemUtils.deleteRecursively(folder.resolve("m" + place));
  }

  private Path ratisFolder(int place) {
    return RatisMember.folderOf(LogSettings.lone(folder.resolve("m" + place), true));
  }

  /** From then on it can give a member with an empty folder only a snapshot. */
  private void awaitPurge(int place) {
    eventually(() ->
        Stream.of(ratisFolder(place).resolve("current").toFile().list())
            .noneMatch(name -> name.matches("log_(inprogress_)?0(-.*)?")));
  }

  private static boolean leads(Member member) {
    try {
      return member.parts.log.epoch().isOwn();
    } catch (StoreException none) {
      return false;
    }
  }

  private int leader() {
    while (true) {
      for (var member : members.entrySet()) {
        if (leads(member.getValue())) {
          return member.getKey();
        }
      }
      pause();
    }
  }

  /** On a busy host a leader may be replaced, or miss an answer, at any time. */
  private <T> T atTheLeader(Function<Member, T> call) {
    while (true) {
      try {
        return call.apply(members.get(leader()));
      } catch (StoreException refusal) {
        assertThat(refusal.code()).as(refusal.getMessage()).isEqualTo(ErrorCode.UNAVAILABLE);
        pause();
      }
    }
  }

  /** A chunk that is logged twice counts once. */
  private BlobId add(String name, int mebibytes) {
    return atTheLeader(leader -> leader.add(name, mebibytes));
  }

  private static void pause() {
    LockSupport.parkNanos(20_000_000);
    assertThat(Thread.interrupted()).as("out of time").isFalse();
  }

  private static void eventually(BooleanSupplier condition) {
    while (!condition.getAsBoolean()) {
      pause();
    }
  }

  @Test
  void memberThatLostItsFolderIsSentASnapshotAndThenVotes() throws Exception {
    int leader = leader();
    int other = (leader + 1) % 3;
    stop(other);
    wipe(other);
    BlobId blob = add("large", 30);
    awaitPurge(leader);

    start(other).parts.log.joined().get();
    assertThat(members.get(other).mebibytesOf(blob)).isEqualTo(30);

    stop(leader);
    assertThat(members.get(leader()).mebibytesOf(blob)).isEqualTo(30);

    // Its own next snapshot takes the place of the one that it was sent.
    BlobId later = add("later", 1);
    eventually(() -> members.get(other).mebibytesOf(later) == 1);
    stopAll();
    assertThat(start(other).mebibytesOf(later)).isEqualTo(1);
    assertThat(ratisFolder(other).resolve("sm").toFile().list()).hasSize(1);
  }

  @Test
  void memberThatIsSentASnapshotItCannotReadFailsAndSaysWhy() throws Exception {
    stop(2);
    wipe(2);
    add("large", 4);
    awaitPurge(0);
    awaitPurge(1);
    stopAll();
    for (int place : List.of(0, 1)) {
      start(place);
      for (Path snapshot : MoreFiles.listFiles(ratisFolder(place).resolve("sm"))) {
        Files.write(snapshot, new byte[1], StandardOpenOption.WRITE);
      }
    }

    assertThat(start(2).parts.log.failure().get()).hasMessageContaining("is damaged");
  }

  @Test
  void memberThatLostItsFolderDoesNotElectOneThatLacksWhatItAcknowledged() throws Exception {
    int leader = leader();
    int forgetful = (leader + 1) % 3;
    int behind = (leader + 2) % 3;
    stop(behind);
    BlobId blob = add("acknowledged by two", 1);
    stop(leader);
    stop(forgetful);
    wipe(forgetful);

    start(behind);
    start(forgetful);
    for (int election = 0; election < 2; election++) {
      assertThatThrownBy(members.get(behind).parts.log::epoch).hasMessageContaining("no leader");
    }

    start(leader);
    members.get(forgetful).parts.log.joined().get();
    eventually(() -> members.values().stream().allMatch(each -> each.mebibytesOf(blob) == 1));
  }

  @Test
  void groupThatLostTwoFoldersGoesOnFromCopiesOfTheThird() throws Exception {
    int survivor = leader();
    BlobId blob = add("kept", 1);
    eventually(() -> members.get(survivor).mebibytesOf(blob) == 1);
    for (int each = 0; each < 3; each++) {
      stop(each);
    }
    for (int each : List.of((survivor + 1) % 3, (survivor + 2) % 3)) {
      wipe(each);
      FileSystemUtils.copyRecursively(folder.resolve("m" + survivor), folder.resolve("m" + each));
    }
    for (int each = 0; each < 3; each++) {
      start(each);
    }

    BlobId later = add("later", 1);
    eventually(() ->
        members.values().stream()
            .allMatch(each -> each.mebibytesOf(blob) + each.mebibytesOf(later) == 2));
  }

  @Test
  void leaderThatIsCutOffAnswersNoRead() throws Exception {
    String storeId = atTheLeader(leader -> leader.parts.log.readLatest(Catalog::storeId));
    assertThat(storeId).isNotEmpty();
    int leader = leader();
    CatalogLog log = members.get(leader).parts.log;
    stop((leader + 1) % 3);
    // A follower that is slow to answer is listed as away.
    eventually(() ->
        log.members().stream()
            .map(ControllerStatus::getState)
            .toList()
            .containsAll(List.of(State.LEADER, State.FOLLOWER, State.AWAY)));
    stop((leader + 2) % 3);

    assertThatThrownBy(() -> log.readLatest(Catalog::storeId))
        .isInstanceOfSatisfying(
            StoreException.class, refusal -> assertThat(refusal.patience()).isPositive());
  }

  @Test
  void leaderHandsOverWhileItStillRuns() {
    int before = leader();

    // A hand-over gives up on followers that are slow to answer.
    eventually(() -> {
      members.get(before).parts.log.handOver();
      return leader() != before;
    });
  }

  @Test
  @Tag("five")
  void groupOfFiveOutlivesTwoLeadersAndNotAThirdMember() throws Exception {
    BlobId first = add("on five", 1);
    stop(leader());
    stop(leader());

    BlobId later = add("on three", 1);
    eventually(() ->
        members.values().stream()
            .allMatch(each -> each.mebibytesOf(first) + each.mebibytesOf(later) == 2));

    int leader = leader();
    stop(members.keySet().stream().filter(each -> each != leader).findFirst().orElseThrow());
    assertThatThrownBy(() -> members.get(leader).parts.log.readLatest(Catalog::storeId))
        .isInstanceOf(StoreException.class);
  }

  private void resize(int count) {
    atTheLeader(leader -> {
      leader.parts.log.resize(count);
      return count;
    });
  }

  private int listed() {
    return atTheLeader(leader -> leader.parts.log.members().size());
  }

  private void restartWith(int count, boolean wiped) throws Exception {
    size = count;
    for (int place : List.copyOf(members.keySet())) {
      stop(place);
      if (wiped) {
        wipe(place);
      }
      start(place).parts.log.joined().get();
    }
  }

  @Test
  void groupGrowsByASnapshotAndItsNewMembersThenCount() throws Exception {
    BlobId blob = add("on three", 8);
    awaitPurge(leader());
    assertThatThrownBy(() -> resize(5)).hasMessageContaining("all 5 in --peers");
    restartWith(5, true);
    start(3);
    assertThatThrownBy(() -> members.get(leader()).parts.log.resize(5))
        .isInstanceOf(StoreException.class);
    assertThat(listed()).isEqualTo(3);
    start(4);

    resize(5);
    stop(0);
    stop(1);

    assertThat(listed()).isEqualTo(5);
    BlobId later = add("on five", 1);
    eventually(() ->
        members.values().stream()
            .allMatch(each -> each.mebibytesOf(blob) + each.mebibytesOf(later) == 9));
    int leader = leader();
    stop(leader == 2 ? 3 : 2);
    assertThatThrownBy(() -> members.get(leader).parts.log.readLatest(Catalog::storeId))
        .isInstanceOf(StoreException.class);
  }

  @Test
  @Tag("five")
  void groupShrinksPastItsLeaderAndADeadMember() throws Exception {
    BlobId blob = add("on five", 1);
    while (leader() < 3) {
      int leader = leader();
      stop(leader);
      add("to put it behind", 1);
      members.get(leader()).parts.log.handOver();
      start(leader).parts.log.joined().get();
    }
    int leaving = leader();
    stop(7 - leaving);

    resize(3);

    assertThat(members.get(leaving).parts.log.failure().get()).hasMessageContaining("has left");
    stop(leaving);
    // With the longer list, whose last two will never answer.
    stop(1);
    wipe(1);
    start(1).parts.log.joined().get();
    restartWith(3, false);
    stop(leader());
    assertThat(listed()).isEqualTo(3);
    assertThat(members.get(leader()).mebibytesOf(blob)).isEqualTo(1);
  }

  @Test
  void groupBecomesALoneControllerAndAGroupAgain() throws Exception {
    BlobId blob = add("on three", 1);
    resize(1);
    stopAll();
    size = 1;
    BlobId alone = start(0).add("alone", 1);
    stop(0);
    size = 3;
    try (var mistaken =
        new Member(new LogSettings(folder.resolve("m0"), true, addresses.subList(0, size), 1))) {
      assertThatThrownBy(mistaken.parts.log::epoch)
          .hasMessageContaining("has --member 1, and its group has 1 member");
    }
    wipe(1);
    wipe(2);
    start(1);
    var mistyped = List.of(addresses.get(0), addresses.get(6), addresses.get(2));
    members.put(2, new Member(new LogSettings(folder.resolve("m2"), true, mistyped, 2)));
    assertThatThrownBy(members.get(1).parts.log::epoch).hasMessageContaining("no leader");
    start(0);
    String store = atTheLeader(leader -> leader.parts.log.readLatest(Catalog::storeId));
    assertThat(store).isNotEmpty();
    eventually(() ->
        String.valueOf(catchThrowable(() -> members.get(0).parts.log.resize(3)))
            .contains("no answer at " + addresses.get(6)));
    assertThat(listed()).isEqualTo(1);
    stop(2);
    start(2);

    resize(3);
    stop(0);

    Member next = members.get(leader());
    assertThat(next.mebibytesOf(blob) + next.mebibytesOf(alone)).isEqualTo(2);
  }

  @Test
  @Tag("five")
  void memberThatIsGivenTooFewAddressesSaysSo() throws Exception {
    stop(0);
    wipe(0);
    size = 3;
    assertThat(start(0).parts.log.failure().get()).hasMessageContaining("--peers names 3");
    stop(1);
    size = 1;
    assertThatThrownBy(() -> new Member(LogSettings.lone(folder.resolve("m1"), true)))
        .hasMessageContaining("group of 5");
  }
}
