package io.torchstore.volume.ledger;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Comparator.comparingLong;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.common.base.Ascii;
import com.google.common.hash.Hashing;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Role;
import io.torchstore.service.metrics.Series;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import io.torchstore.volume.ledger.Session.Recalled;
import io.torchstore.wire.Caller;
import io.torchstore.wire.Leaseholder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import java.util.function.BiPredicate;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The ledger's rules for showing who holds memory, and for ending a client's leases against its
 * will. A remote client then loses its memory at once, since the volume takes part in its copies or
 * confirms them. A local one is told on its recall page, and gets a while to finish.
 */
public final class Holds {
  static final Duration GRACE = Duration.ofSeconds(2);

  /** Outlasts a token's absence from a file that was read while it was being rewritten. */
  static final Duration REVOKED = Duration.ofSeconds(3);

  /** The grace grows by a second for each, in which a view can make itself a private copy. */
  private static final long BYTES_PER_SECOND = 512 << 20;

  private static final Logger LOG = LoggerFactory.getLogger(Holds.class);
  private static final int LISTED = 1000;
  private static final int PROCESS_CHARS = 256;
  private static final int ID_CHARS = 12;

  private final Ledger ledger;
  private final Consumer<String> writerGone;

  /** {@code writerGone} is given the id of each client whose put has ended, and must not block. */
  public Holds(Ledger ledger, Consumer<String> writerGone) {
    this.ledger = ledger;
    this.writerGone = writerGone;
  }

  /** Keeps the caller's session alive, and its leases for as long as that token is valid. */
  public void noteCall(Caller caller, Bearer bearer) {
    synchronized (ledger) {
      Session session = ledger.touch(caller.getClientId(), caller.getLocal());
      session.process = Ascii.truncate(caller.getProcess(), PROCESS_CHARS, "...");
      session.bearer = bearer;
      session.validNanos = session.seenNanos;
    }
  }

  /** Those that hold the most come first. */
  public List<Leaseholder> list() {
    synchronized (ledger) {
      return holding().stream()
          .map(this::describe)
          .sorted(comparingLong(Leaseholder::getHeldBytes).reversed())
          .limit(LISTED)
          .toList();
    }
  }

  /** Returns what the client held, and the state that it is left in. Empty if it held nothing. */
  public List<Leaseholder> end(String holder) {
    synchronized (ledger) {
      var ended = new ArrayList<Leaseholder>();
      for (Session session : holding()) {
        if (idOf(session).equals(holder)) {
          Leaseholder before = describe(session);
          recall(session, "an admin asked for it");
          ended.add(before.toBuilder().setState(stateOf(session)).build());
        }
      }
      return ended;
    }
  }

  /** {@code isRevoked} may read files, so it is asked outside the lock. */
  public void endRevoked(BiPredicate<String, Role> isRevoked) {
    record Shown(Session session, Bearer bearer, Role needed) {}
    var all = new ArrayList<Shown>();
    synchronized (ledger) {
      for (Session session : ledger.sessions()) {
        if (!session.leases.isEmpty() && session.bearer != null) {
          all.add(new Shown(session, session.bearer, session.isWriting() ? Role.WRITE : Role.READ));
        }
      }
    }
    for (Shown shown : all) {
      boolean isValid = !isRevoked.test(shown.bearer.token(), shown.needed);
      synchronized (ledger) {
        long nowNanos = ledger.clock.read();
        if (isValid) {
          shown.session.validNanos = nowNanos;
        } else if (nowNanos - shown.session.validNanos >= REVOKED.toNanos()) {
          recall(shown.session, "its token was revoked");
        }
      }
    }
  }

  private void recall(Session session, String cause) {
    if (session.leases.isEmpty()) {
      return;
    }
    LOG.warn("Ending the leases of {} ({}), since {}.", idOf(session), session.process, cause);
    if (session.isWriting()) {
      writerGone.accept(session.clientId);
    }
    Duration grace = GRACE.plusSeconds(bytesOf(inMemory(session)) / BYTES_PER_SECOND);
    long dueNanos = ledger.clock.read() + grace.toNanos();
    session.leases.forEach((number, lease) -> recall(session, number, lease, dueNanos));
    session.leases.clear();
    ledger.notifyAll();
  }

  private void recall(Session session, long number, Lease lease, long dueNanos) {
    boolean mayBeMapped =
        session.local
            && lease.purpose() != Purpose.FETCH
            && !lease.pieces().stream().allMatch(Piece::staysOnDisk);
    if (!mayBeMapped) {
      ledger.letGo(lease);
    } else if (lease.purpose() == Purpose.WRITE || session.recalls.isEmpty()) {
      // No check after a copy could undo a write into another version's pages.
      session.recalled.add(new Recalled(number, lease, OptionalLong.empty()));
    } else {
      session.recalls.get().recallThrough(number);
      // Its end is now in sight, so puts wait for it.
      var brief = new Lease(Purpose.READ, lease.pieces());
      brief.pieces().forEach(piece -> piece.count(brief.purpose(), 1));
      ledger.letGo(lease);
      session.recalled.add(new Recalled(number, brief, OptionalLong.of(dueNanos)));
    }
  }

  /** Takes the memory of the ended leases whose grace is over. */
  public void takeDue() {
    synchronized (ledger) {
      long nowNanos = ledger.clock.read();
      for (Session session : ledger.sessions()) {
        for (Recalled each : List.copyOf(session.recalled)) {
          if (each.dueNanos().isPresent() && nowNanos - each.dueNanos().getAsLong() >= 0) {
            session.recalls.orElseThrow().takeThrough(each.number());
            session.recalled.remove(each);
            ledger.letGo(each.lease());
          }
        }
      }
    }
  }

  private List<Session> holding() {
    return ledger.sessions().stream().filter(Session::isHolding).toList();
  }

  /** Whoever knew a client's own id could release its leases, and it would not be told. */
  private static String idOf(Session session) {
    return Hashing.sha256().hashString(session.clientId, UTF_8).toString().substring(0, ID_CHARS);
  }

  private static Leaseholder.State stateOf(Session session) {
    if (!session.leases.isEmpty()) {
      return Leaseholder.State.HOLDING;
    }
    return session.recalled.stream().anyMatch(each -> each.dueNanos().isEmpty())
        ? Leaseholder.State.LINGERING
        : Leaseholder.State.ENDING;
  }

  private static Stream<Piece> inMemory(Session session) {
    return session
        .allLeases()
        .flatMap(lease -> lease.pieces().stream())
        .filter(piece -> !piece.staysOnDisk())
        .distinct();
  }

  private static long bytesOf(Stream<Piece> pieces) {
    return pieces.mapToLong(Piece::footprint).sum();
  }

  private Leaseholder describe(Session session) {
    long nowNanos = ledger.clock.read();
    return Leaseholder.newBuilder()
        .setId(idOf(session))
        .setProcess(session.bearer == null ? "the volume itself" : session.process)
        .setRole((session.bearer == null ? Role.ADMIN : session.bearer.role()).toString())
        .setState(stateOf(session))
        .addAllPurposes(
            session.allLeases().map(Lease::purpose).distinct().sorted().map(Series::label).toList())
        .setHeldBytes(bytesOf(inMemory(session)))
        .setUncountedBytes(
            bytesOf(inMemory(session).filter(piece -> piece.condemned || piece.yields())))
        .setHoldingMillis(NANOSECONDS.toMillis(nowNanos - session.holdingSinceNanos))
        .setSilentMillis(NANOSECONDS.toMillis(nowNanos - session.seenNanos))
        .build();
  }
}
