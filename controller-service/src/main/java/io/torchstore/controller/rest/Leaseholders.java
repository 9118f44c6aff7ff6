package io.torchstore.controller.rest;

import static java.util.Comparator.comparingLong;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.controller.view.Leaseholder;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.EndLeasesRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.VolumeGrpc.VolumeBlockingStub;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.VolumeStatus;
import java.time.Duration;
import java.util.List;
import java.util.stream.Gatherers;

/** Asks every volume about its clients, for the routes and the commands. The catalog knows none. */
public record Leaseholders(VolumeCalls volumes) {
  /** What the volumes have said. */
  @Schema(name = "Leaseholders")
  public record Found(
      @Schema(description = "Those that hold the most come first") List<Leaseholder> leaseholders,
      @Schema(description = "Why, for each volume that did not answer") List<String> unanswered) {}

  /** One volume that is frozen must not hold up the status for long. */
  private static final Duration CALL = Duration.ofSeconds(3);

  private static final int AT_ONCE = 256;

  public Found list(StoreStatus store, String token) {
    return askAll(store, token, VolumeBlockingStub::listLeaseholders);
  }

  /** Throws unless some volume has ended leases of that client. */
  public Found end(String holder, StoreStatus store, String token) {
    Found ended =
        askAll(
            store,
            token,
            (stub, volume) ->
                stub.endLeases(
                    EndLeasesRequest.newBuilder().setVolume(volume).setHolder(holder).build()));
    if (!ended.leaseholders.isEmpty()) {
      return ended;
    }
    throw ended.unanswered.isEmpty()
        ? new StoreException(ErrorCode.KEY_NOT_FOUND, "no client of that id holds a lease")
        : new StoreException(ErrorCode.UNAVAILABLE, ended.unanswered.getFirst());
  }

  private interface Question {
    io.torchstore.wire.Leaseholders ask(VolumeBlockingStub stub, VolumeRef volume);
  }

  private Found askAll(StoreStatus store, String token, Question question) {
    List<Found> answers =
        store.getVolumesList().stream()
            .map(VolumeStatus::getInfo)
            .filter(volume -> !volume.getAway())
            .gather(Gatherers.mapConcurrent(AT_ONCE, volume -> ask(volume, token, question)))
            .toList();
    return new Found(
        answers.stream()
            .flatMap(each -> each.leaseholders.stream())
            .sorted(comparingLong(Leaseholder::heldBytes).reversed())
            .toList(),
        answers.stream().flatMap(each -> each.unanswered.stream()).toList());
  }

  private Found ask(VolumeInfo volume, String token, Question question) {
    VolumeRef ref = volume.getRef();
    try {
      var holders = volumes.ask(volume, token, CALL, stub -> question.ask(stub, ref));
      return new Found(
          holders.getHoldersList().stream().map(each -> Leaseholder.of(ref.getId(), each)).toList(),
          List.of());
    } catch (StoreException refusal) {
      if (refusal.code() == ErrorCode.TOKEN_TOO_WEAK) {
        throw refusal;
      }
      return new Found(List.of(), List.of(refusal.getMessage()));
    }
  }
}
