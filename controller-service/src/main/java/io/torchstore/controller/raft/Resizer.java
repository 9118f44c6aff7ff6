package io.torchstore.controller.raft;

import com.google.common.collect.Sets;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.Standing;
import java.io.IOException;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.slf4j.LoggerFactory;

/**
 * Changes the size of the group, on its leader, by Ratis's joint consensus. New members first only
 * listen, so that each that counts for a quorum can also vote in an election.
 */
record Resizer(LogSettings settings, MemberFile file, RatisMember member, Peers peers) {
  /** Takes the next step, and refuses patiently until the last is taken. */
  synchronized void resize(int size, int format) {
    if (!Set.of(1, 3, 5, 7).contains(size)) {
      throw StoreException.invalid("a group has 1, 3, 5 or 7 controllers, not " + size);
    }
    if (size > settings.size()) {
      throw namesTooFew("the leader", settings.size(), size);
    }
    List<Integer> before = member.sizes();
    Map<Integer, Standing> others = peers.crossPoll(size);
    if (!before.equals(List.of(size))) {
      Set<Integer> silent = Sets.difference(peers.othersAmong(size), others.keySet());
      if (!silent.isEmpty()) {
        throw waiting(nameOf(Collections.min(silent)) + " does not answer");
      }
      others.forEach((other, standing) -> check(other, standing, size, format));
    }
    if (settings.self() >= size) {
      member.handOverTo(0);
      throw CatalogLog.deposed();
    }
    int voters = Collections.min(before);
    if (voters < size && !others.values().stream().allMatch(Standing::getVotes)) {
      member.reconfigure(voters, size);
      throw waiting("the new controllers are catching up");
    }
    member.reconfigure(size, size);
    if (voters != size) {
      LoggerFactory.getLogger(Resizer.class).info("The group now has {} controllers.", size);
    }
  }

  private String nameOf(int other) {
    return "the controller at " + settings.members().get(other);
  }

  private void check(int other, Standing standing, int size, int format) {
    String name = nameOf(other);
    if (standing.getAddresses() == 0 || standing.getFormat() < format) {
      throw StoreException.invalid(name + " runs an earlier release. Upgrade it first.");
    }
    if (standing.getAddresses() < size) {
      throw namesTooFew(name, standing.getAddresses(), size);
    }
    if (standing.getUnansweredCount() > 0) {
      throw waiting(
          "%s gets no answer at %s. Is its --peers right?"
              .formatted(name, standing.getUnanswered(0)));
    }
    if (other < member.sizes().getFirst() && !standing.getVotes()) {
      throw waiting(name + " is joining, with an empty folder");
    }
  }

  private static StoreException namesTooFew(String who, int addresses, int size) {
    return StoreException.invalid(
        "%s knows %d of the controllers. First restart each, in turn, with all %d in --peers."
            .formatted(who, addresses, size));
  }

  private static StoreException waiting(String cause) {
    return new StoreException(ErrorCode.UNAVAILABLE, cause, StoreException.UNTIL_DEADLINE);
  }

  /** Keeps the member's file up to date with its log. */
  void record() throws IOException {
    int size = member.loggedSize();
    if (size > 0) {
      file.resize(Math.min(size, settings.size()));
    }
  }
}
