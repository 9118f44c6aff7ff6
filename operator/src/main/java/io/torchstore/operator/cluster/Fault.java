package io.torchstore.operator.cluster;

import static java.util.Objects.requireNonNull;

import io.fabric8.kubernetes.api.model.HasMetadata;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.torchstore.operator.plan.Note;

/** Stops one piece of work, and says why in the store's conditions. */
final class Fault extends RuntimeException {
  private static final long serialVersionUID = 1;
  private final String reason;

  Fault(String reason, String message) {
    super(message);
    this.reason = reason;
  }

  static Fault taken(HasMetadata other) {
    String what = other.getKind() + " " + other.getMetadata().getName();
    return new Fault(
        "NameTaken",
        other.isMarkedForDeletion()
            ? "Waiting for an earlier %s to go.".formatted(what)
            : what + " exists, and is not this store's. Delete it, or rename this store.");
  }

  static Fault refused(HasMetadata object, KubernetesClientException refusal) {
    return new Fault(
        object instanceof Pod ? "PodRejected" : "Rejected",
        "%s %s was refused: %s"
            .formatted(
                object.getKind(),
                object.getMetadata().getName(),
                refusal.getStatus() == null
                    ? refusal.getMessage()
                    : refusal.getStatus().getMessage()));
  }

  Note note() {
    return new Note(reason, requireNonNull(getMessage()));
  }
}
