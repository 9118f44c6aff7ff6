package io.torchstore.operator.cluster;

import io.fabric8.kubernetes.api.model.HasMetadata;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.processing.dependent.kubernetes.SSABasedGenericKubernetesResourceMatcher;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.resource.TorchStore;
import java.net.HttpURLConnection;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/** Reads and writes one store's objects. Nothing is written that is already as wanted. */
record Children(Names names, Context<TorchStore> context) {
  KubernetesClient client() {
    return context.getClient();
  }

  /** Those in the cache with the store's name on them, which an earlier store's have too. */
  <T extends HasMetadata> Stream<T> named(Class<T> kind) {
    return context.getSecondaryResourcesAsStream(kind);
  }

  <T extends HasMetadata> List<T> own(Class<T> kind) {
    return named(kind).filter(names::owns).toList();
  }

  /** The cache lacks an object that is new, is another's, or has lost its labels. */
  <T extends HasMetadata> Optional<T> find(Class<T> kind, String name) {
    Optional<T> found =
        own(kind).stream()
            .filter(each -> each.getMetadata().getName().equals(name))
            .findFirst()
            .or(() ->
                Optional.ofNullable(
                    client().resources(kind).inNamespace(names.namespace()).withName(name).get()));
    if (found.isPresent() && !names.owns(found.get())) {
      throw Fault.taken(found.get());
    }
    return found;
  }

  <T extends HasMetadata> void apply(Class<T> kind, T wanted) {
    Optional<T> actual = find(kind, wanted.getMetadata().getName());
    if (actual.isPresent()
        && SSABasedGenericKubernetesResourceMatcher.<T>getInstance()
            .matches(actual.get(), wanted, context)) {
      return;
    }
    // What is wanted may rest on what was read, as a Secret's tokens do.
    actual.ifPresent(
        read -> wanted.getMetadata().setResourceVersion(read.getMetadata().getResourceVersion()));
    try {
      client().resource(wanted).fieldManager(Names.OPERATOR).forceConflicts().serverSideApply();
    } catch (KubernetesClientException refusal) {
      throwUnlessOvertaken(wanted, refusal);
    }
  }

  /** Returns false if the object has changed since it was read, or is already going. */
  boolean delete(HasMetadata object) {
    if (object.isMarkedForDeletion()) {
      return false;
    }
    try {
      client()
          .resource(object)
          .lockResourceVersion(object.getMetadata().getResourceVersion())
          .delete();
      return true;
    } catch (KubernetesClientException refusal) {
      throwUnlessOvertaken(object, refusal);
      return false;
    }
  }

  /** The change that came first brings another pass. */
  private static void throwUnlessOvertaken(HasMetadata object, KubernetesClientException refusal) {
    if (refusal.getCode() != HttpURLConnection.HTTP_CONFLICT) {
      throw Fault.refused(object, refusal);
    }
  }
}
