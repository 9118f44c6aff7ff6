package io.torchstore.operator.cluster;

import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.fabric8.kubernetes.client.dsl.FieldValidateable.Validation;
import io.fabric8.kubernetes.client.dsl.base.PatchContext;
import io.fabric8.kubernetes.client.dsl.base.PatchType;
import io.torchstore.operator.admin.AdminApi;
import io.torchstore.operator.children.Pods;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodSlot;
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
    PodSlot slot = step.slot();
    try {
      switch (step.action()) {
        case CREATE -> create(slot.wanted().orElseThrow());
        case RESTORE -> restore(slot.wanted().orElseThrow(), slot.hasEditedImage());
        case DRAIN -> drain(slot);
        case UNDRAIN -> undrain(slot);
        case REMOVE -> remove(slot);
        case RESIZE -> resize(children.names().controllers().indexOf(slot.name()) + 1);
      }
    } catch (KubernetesClientException refusal) {
      throw Fault.refused(slot.wanted().or(slot::actual).orElseThrow(), refusal);
    } catch (RestClientException failure) {
      throw new Fault(
          "NoAnswer",
          "The drain of %s got no answer: %s".formatted(slot.name(), failure.getMessage()));
    }
  }

  private void resize(int size) {
    try {
      admin.resize(size);
      events.tell("Normal", new Note("Resized", "The group has %d controller(s).".formatted(size)));
    } catch (RestClientException failure) {
      throw new Fault("ResizeBlocked", "The group cannot change yet: " + failure.getMessage());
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

  private void drain(PodSlot slot) {
    checkSuccessor(slot);
    mark(slot, "true");
    admin.drain(slot.name(), true);
    events.tell("Normal", new Note("Draining", "Draining %s.".formatted(slot.name())));
  }

  private void undrain(PodSlot slot) {
    admin.drain(slot.name(), false);
    mark(slot, null);
    events.tell(
        "Normal",
        new Note("DrainCancelled", "%s stays, and takes pieces again.".formatted(slot.name())));
  }

  private void remove(PodSlot slot) {
    checkSuccessor(slot);
    if (children.delete(slot.actual().orElseThrow())) {
      String reason = slot.isSurplus() ? "Removing" : "Replacing";
      events.tell("Normal", new Note(reason, "%s %s.".formatted(reason, slot.name())));
    }
  }

  /** A pod is not given up for one that the API server would refuse. */
  private void checkSuccessor(PodSlot slot) {
    try {
      slot.wanted()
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

  private void mark(PodSlot slot, @Nullable String value) {
    patch(
        slot.actual().orElseThrow(),
        Map.of(
            "metadata", Map.of("annotations", Collections.singletonMap(PodSlot.DRAINING, value))));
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
