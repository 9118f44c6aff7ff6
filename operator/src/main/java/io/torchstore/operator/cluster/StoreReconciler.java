package io.torchstore.operator.cluster;

import io.fabric8.kubernetes.api.model.HasMetadata;
import io.fabric8.kubernetes.api.model.ObjectMeta;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Secret;
import io.fabric8.kubernetes.api.model.Service;
import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicy;
import io.fabric8.kubernetes.api.model.policy.v1.PodDisruptionBudget;
import io.javaoperatorsdk.operator.api.config.informer.InformerEventSourceConfiguration;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.EventSourceContext;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.processing.event.ResourceID;
import io.javaoperatorsdk.operator.processing.event.source.EventSource;
import io.javaoperatorsdk.operator.processing.event.source.informer.InformerEventSource;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.TorchStore;
import io.torchstore.operator.status.Conditions;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Runs a pass when a store or one of its objects changes, and polls for what only the store knows.
 */
public final class StoreReconciler implements Reconciler<TorchStore> {
  private static final Duration WHILE_CHANGING = Duration.ofSeconds(1);
  private static final Duration AT_REST = Duration.ofSeconds(15);

  private final Images images;
  private final Access access = new Access();

  public StoreReconciler(Images images) {
    this.images = images;
  }

  @Override
  public List<EventSource<?, TorchStore>> prepareEventSources(
      EventSourceContext<TorchStore> context) {
    return List.of(
        watch(Pod.class, context),
        watch(Service.class, context),
        watch(Secret.class, context),
        watch(PersistentVolumeClaim.class, context),
        watch(PodDisruptionBudget.class, context),
        watch(NetworkPolicy.class, context));
  }

  /** By label, since a claim that is to be kept has no owner. */
  private static <T extends HasMetadata> EventSource<T, TorchStore> watch(
      Class<T> kind, EventSourceContext<TorchStore> context) {
    return new InformerEventSource<>(
        InformerEventSourceConfiguration.from(kind, TorchStore.class)
            .withLabelSelector(
                "%s=%s,%s".formatted(Names.MANAGED_BY, Names.OPERATOR, Names.INSTANCE))
            .withNamespacesInheritedFromController()
            .withSecondaryToPrimaryMapper(child ->
                Set.of(
                    new ResourceID(
                        child.getMetadata().getLabels().get(Names.INSTANCE),
                        child.getMetadata().getNamespace())))
            .build(),
        context);
  }

  @Override
  public UpdateControl<TorchStore> reconcile(TorchStore store, Context<TorchStore> context) {
    if (store.isMarkedForDeletion()) {
      return UpdateControl.noUpdate();
    }
    access.keepOnly(
        context
            .getPrimaryCache()
            .list()
            .map(each -> each.getMetadata().getUid())
            .collect(Collectors.toSet()));
    var events = new Events(context.getClient(), store);
    StoreStatus status =
        new Pass(new Children(new Names(store), context), images, events).run(access);
    boolean isChanging =
        Stream.of(Conditions.READY, Conditions.DEGRADED)
            .allMatch(
                type -> Conditions.find(status, type).orElseThrow().getStatus().equals("False"));
    Duration again = isChanging ? WHILE_CHANGING : AT_REST;
    if (status.equals(store.getStatus())) {
      return UpdateControl.<TorchStore>noUpdate().rescheduleAfter(again);
    }
    events.tellChanges(status);
    var patch = new TorchStore();
    ObjectMeta own = store.getMetadata();
    patch.setMetadata(
        new ObjectMetaBuilder()
            .withName(own.getName())
            .withNamespace(own.getNamespace())
            .withUid(own.getUid())
            .build());
    patch.setStatus(status);
    return UpdateControl.patchStatus(patch).rescheduleAfter(again);
  }
}
