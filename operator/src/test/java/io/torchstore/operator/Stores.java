package io.torchstore.operator;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.dataformat.yaml.YAMLMapper;
import io.fabric8.kubernetes.client.utils.Serialization;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.resource.TorchStore;
import java.io.IOException;

/** Stores as the API server would hand them over. */
public final class Stores {
  public static final Images IMAGES = new Images("controller", "volume");
  private static final String DEFAULTS =
      """
      metadata: {name: s, namespace: n, uid: u, generation: 1}
      spec:
        replication: 1
        keepVersions: 2
        diskPolicy: Retain
        networkPolicy: {enabled: true}
        controller: {replicas: 3}
        volumes: {replicas: 1, memory: 2Gi, terminationGracePeriodSeconds: 300}
      """;

  private Stores() {}

  public static Names of(String spec) {
    try {
      var yaml = new YAMLMapper();
      JsonNode store =
          yaml.readerForUpdating(yaml.readTree(DEFAULTS)).readValue("spec: {" + spec + "}");
      return new Names(Serialization.unmarshal(store.toString(), TorchStore.class));
    } catch (IOException malformed) {
      throw new AssertionError(malformed);
    }
  }
}
