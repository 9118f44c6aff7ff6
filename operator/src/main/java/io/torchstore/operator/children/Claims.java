package io.torchstore.operator.children;

import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaimBuilder;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Quantity;
import io.torchstore.operator.resource.Persistence;
import io.torchstore.operator.resource.StoreSpec;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** A pod's claim. */
public final class Claims {
  /** An annotation with the spec's own words, since the API server fills in a default class. */
  private static final String ASKED = "torchstore.io/asked";

  private Claims() {}

  /** An {@code existing} claim keeps what Kubernetes would not let change. */
  public static PersistentVolumeClaim of(
      Names names, String name, Persistence disk, Optional<PersistentVolumeClaim> existing) {
    ObjectMetaBuilder metadata =
        names
            .metadata(name)
            .addToLabels(Names.ID, names.claimsId())
            .addToAnnotations(ASKED, asked(disk));
    if (names.store().getSpec().diskPolicy() == StoreSpec.DiskPolicy.RETAIN) {
      metadata.withOwnerReferences(List.of());
    }
    Quantity size =
        existing
            .map(claim -> claim.getSpec().getResources().getRequests().get("storage"))
            .filter(held -> held.compareTo(disk.size()) >= 0)
            .orElse(disk.size());
    return new PersistentVolumeClaimBuilder()
        .withMetadata(metadata.build())
        .withNewSpec()
        .withAccessModes("ReadWriteOnce")
        .withStorageClassName(
            existing.isPresent()
                ? existing.get().getSpec().getStorageClassName()
                : disk.storageClassName())
        .withNewResources()
        .addToRequests("storage", size)
        .endResources()
        .endSpec()
        .build();
  }

  private static String asked(Persistence disk) {
    return disk.size()
        + " of "
        + Objects.requireNonNullElse(disk.storageClassName(), "the default class");
  }

  public static boolean isEmpty(PersistentVolumeClaim claim) {
    return "Pending".equals(claim.getStatus().getPhase())
        && claim.getSpec().getVolumeName() == null;
  }

  /** A claim that has no disk yet cannot be changed, and so is made anew. */
  public static boolean isToBeRemade(PersistentVolumeClaim claim, Persistence disk) {
    return isEmpty(claim)
        && !claim
            .getMetadata()
            .getAnnotations()
            .getOrDefault(ASKED, asked(disk))
            .equals(asked(disk));
  }

  /** The name of the claim that the operator gave a pod. */
  public static Optional<String> usedBy(Pod pod) {
    return pod.getSpec().getVolumes().stream()
        .filter(volume ->
            volume.getName().equals(Pods.DATA) && volume.getPersistentVolumeClaim() != null)
        .map(volume -> volume.getPersistentVolumeClaim().getClaimName())
        .findFirst();
  }
}
