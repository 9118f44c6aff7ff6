package io.torchstore.operator.cluster;

import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.fabric8.kubernetes.client.dsl.FieldValidateable.Validation;
import io.fabric8.kubernetes.client.dsl.base.PatchContext;
import io.fabric8.kubernetes.client.dsl.base.PatchType;
import io.torchstore.operator.admin.AdminApi;
import io.torchstore.operator.children.Pods;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.Seat;
import io.torchstore.operator.plan.Step;
import java.net.HttpURLConnection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.springframework.web.client.RestClientException;
import tools.jackson.databind.json.JsonMapper;

/** Carries out a plan's steps. */
record Steps(Children children, AdminApi admin, Events events) {
  void take(Step step) {
    Seat seat = step.seat();
    try {
      switch (step.action()) {
        case CREATE -> create(seat.wanted().orElseThrow());
        case RESTORE -> restore(seat.wanted().orElseThrow(), seat.hasEditedImage());
        case DRAIN -> drain(seat);
        case UNDRAIN -> undrain(seat);
        case REMOVE -> remove(seat);
      }
    } catch (KubernetesClientException refusal) {
      throw Fault.refused(seat.wanted().or(seat::actual).orElseThrow(), refusal);
    } catch (RestClientException failure) {
      throw new Fault(
          "NoAnswer",
          "The drain of %s got no answer: %s".formatted(seat.name(), failure.getMessage()));
    }
  }

  private void create(Pod wanted) {
    Optional<Pod> unseen = children.find(Pod.class, wanted.getMetadata().getName());
    if (unseen.isEmpty()) {
      children.client().resource(wanted).fieldValidation(Validation.STRICT).create();
    } else if (!unseen
        .get()
        .getMetadata()
        .getLabels()
        .entrySet()
        .containsAll(children.names().selector().entrySet())) {
      restore(wanted, false);
    }
  }

  private void restore(Pod wanted, boolean withImage) {
    var patch =
        new HashMap<String, Object>(
            Map.of("metadata", Map.of("labels", wanted.getMetadata().getLabels())));
    if (withImage) {
      String image = wanted.getSpec().getContainers().getFirst().getImage();
      patch.put(
          "spec", Map.of("containers", List.of(Map.of("name", Pods.CONTAINER, "image", image))));
    }
    patch(wanted, patch);
  }

  private void drain(Seat seat) {
    checkSuccessor(seat);
    mark(seat, "true");
    admin.drain(seat.name(), true);
    events.tell("Normal", new Note("Draining", "Draining %s.".formatted(seat.name())));
  }

  private void undrain(Seat seat) {
    admin.drain(seat.name(), false);
    mark(seat, null);
    events.tell(
        "Normal",
        new Note("DrainCancelled", "%s stays, and takes pieces again.".formatted(seat.name())));
  }

  private void remove(Seat seat) {
    checkSuccessor(seat);
    if (children.delete(seat.actual().orElseThrow())) {
      String reason = seat.isSurplus() ? "Removing" : "Replacing";
      events.tell("Normal", new Note(reason, "%s %s.".formatted(reason, seat.name())));
    }
  }

  /** A pod is not given up for one that the API server would refuse. */
  private void checkSuccessor(Seat seat) {
    try {
      seat.wanted()
          .ifPresent(pod ->
              children.client().resource(pod).dryRun().fieldValidation(Validation.STRICT).create());
    } catch (KubernetesClientException refusal) {
      // The name is checked last. It and the share of a quota come free with the old pod.
      if (refusal.getCode() != HttpURLConnection.HTTP_CONFLICT
          && !String.valueOf(refusal.getMessage()).contains("exceeded quota")) {
        throw refusal;
      }
    }
  }

  private void mark(Seat seat, @Nullable String value) {
    patch(
        seat.actual().orElseThrow(),
        Map.of("metadata", Map.of("annotations", Collections.singletonMap(Seat.DRAINING, value))));
  }

  private void patch(Pod pod, Map<String, Object> patch) {
    children
        .client()
        .resource(pod)
        .patch(
            PatchContext.of(PatchType.STRATEGIC_MERGE),
            JsonMapper.shared().writeValueAsString(patch));
  }
}
