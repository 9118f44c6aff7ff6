package io.torchstore.operator.cluster;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.Condition;
import io.fabric8.kubernetes.api.model.Event;
import io.fabric8.kubernetes.api.model.EventBuilder;
import io.fabric8.kubernetes.api.model.ObjectMeta;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.TorchStore;
import io.torchstore.operator.status.Conditions;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Comparator;
import java.util.Map;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Writes a store's events, and reads those of its pods. */
record Events(KubernetesClient client, TorchStore store) {
  private static final Logger LOG = LoggerFactory.getLogger(Events.class);

  void tell(String type, Note note) {
    ObjectMeta own = store.getMetadata();
    LOG.info(
        "{}/{}: {}: {}",
        own.getNamespace(),
        own.getName(),
        note.reason(),
        note.message().replaceAll("\\p{Cntrl}", "?"));
    String now = Instant.now().truncatedTo(ChronoUnit.SECONDS).toString();
    Event event =
        new EventBuilder()
            .withNewMetadata()
            .withGenerateName(own.getName() + ".")
            .withNamespace(own.getNamespace())
            .endMetadata()
            .withNewInvolvedObject()
            .withApiVersion(store.getApiVersion())
            .withKind(store.getKind())
            .withNamespace(own.getNamespace())
            .withName(own.getName())
            .withUid(own.getUid())
            .endInvolvedObject()
            .withType(type)
            .withReason(note.reason())
            .withMessage(note.message())
            .withFirstTimestamp(now)
            .withLastTimestamp(now)
            .withCount(1)
            .withNewSource()
            .withComponent(Names.OPERATOR)
            .endSource()
            .build();
    try {
      client.resource(event).create();
    } catch (KubernetesClientException refusal) {
      LOG.warn("Could not record that event: {}", refusal.getMessage());
    }
  }

  /** Tells of a new trouble, and of a store that has become ready or has lost its catalog. */
  void tellChanges(StoreStatus status) {
    String idBefore = store.getStatus() == null ? null : store.getStatus().storeId();
    if (idBefore != null && !idBefore.equals(status.storeId())) {
      tell(
          "Warning",
          new Note(
              "StartedEmpty", "The catalog was lost, and with it every key. Publish them again."));
    }
    Map.of(Conditions.DEGRADED, "Warning", Conditions.READY, "Normal")
        .forEach((kind, type) -> {
          Condition now = Conditions.find(status, kind).orElseThrow();
          Optional<String> before =
              Conditions.find(store.getStatus(), kind).map(Condition::getReason);
          if (now.getStatus().equals("True") && !before.equals(Optional.of(now.getReason()))) {
            tell(type, new Note(now.getReason(), now.getMessage()));
          }
        });
  }

  /** A mount or a sandbox that fails shows in no field of the pod. */
  Optional<Note> whyStuck(Pod pod) {
    return client
        .v1()
        .events()
        .inNamespace(pod.getMetadata().getNamespace())
        .withFields(Map.of("involvedObject.uid", pod.getMetadata().getUid(), "type", "Warning"))
        .withoutField("reason", "FailedScheduling")
        .list()
        .getItems()
        .stream()
        .max(Comparator.comparing(event -> requireNonNullElse(event.getLastTimestamp(), "")))
        .map(event ->
            new Note(
                "CannotStart",
                "%s cannot start (%s): %s"
                    .formatted(
                        pod.getMetadata().getName(), event.getReason(), event.getMessage())));
  }
}
