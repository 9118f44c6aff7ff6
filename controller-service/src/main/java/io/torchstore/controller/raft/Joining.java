package io.torchstore.controller.raft;

import io.torchstore.wire.log.Standing;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes a member from an empty folder to a vote. It may have voted and acknowledged entries before
 * it lost that folder, and Raft is safe only if it keeps those promises.
 *
 * <p>Every term that it took part in is known to some other member, so it hears from all of them
 * and follows no leader of an earlier term. Every entry that it acknowledged, and that counted,
 * precedes one that commits now, so it votes only once it has applied such an entry.
 */
record Joining(
    LogSettings settings, MemberFile file, Peers peers, RatisMember member, Leadership leadership) {
  private static final Logger LOG = LoggerFactory.getLogger(Joining.class);
  private static final Duration PAUSE = Duration.ofMillis(200);

  void run() throws IOException, InterruptedException {
    if (file.floor() == MemberFile.UNKNOWN) {
      long latest = latestTermOfTheOthers();
      // In a group that has had no term yet, nobody has promised anything.
      file.admit(latest, latest == 0);
    }
    if (settings.self() >= file.members()) {
      LOG.info("This controller {}", whyOutside(settings, file));
    } else if (!file.votes()) {
      LOG.info("This controller began with an empty folder, and votes once it has caught up.");
    }
    if (!file.votes()) {
      long marked = markedIndex();
      while (member.info().getLastAppliedIndex() < marked) {
        Thread.sleep(PAUSE);
      }
      file.admit(file.floor(), true);
    }
  }

  static String whyOutside(LogSettings settings, MemberFile file) {
    return "has --member %d, and its group has %d member(s). It waits for `torchstore resize` to add it."
        .formatted(settings.self(), file.members());
  }

  /** The group has the largest size that any gives, and all addresses if it is new. */
  private long latestTermOfTheOthers() throws IOException, InterruptedException {
    while (true) {
      Map<Integer, Standing> heard = peers.pollAll(peers.othersAmong(settings.size()));
      int given = heard.values().stream().mapToInt(Standing::getMembers).max().orElse(0);
      if (given > settings.size()) {
        throw settings.tooFewFor(given);
      }
      int size = given > 0 ? given : settings.size();
      if (heard.keySet().containsAll(peers.othersAmong(size))) {
        file.resize(size);
        return heard.values().stream().mapToLong(Standing::getTerm).max().orElse(0);
      }
      Thread.sleep(PAUSE);
    }
  }

  private long markedIndex() throws InterruptedException {
    while (true) {
      Optional<Standing> marked = leadership.current().flatMap(epoch -> peers.mark(epoch.leader));
      if (marked.isPresent()) {
        return marked.get().getAppliedIndex();
      }
      Thread.sleep(PAUSE);
    }
  }
}
