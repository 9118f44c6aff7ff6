package io.torchstore.operator;

import io.fabric8.kubernetes.client.Config;
import io.fabric8.kubernetes.client.ConfigBuilder;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.javaoperatorsdk.operator.Operator;
import io.javaoperatorsdk.operator.api.config.LeaderElectionConfigurationBuilder;
import io.javaoperatorsdk.operator.processing.retry.GenericRetry;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.cluster.StoreReconciler;
import java.util.Set;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.context.annotation.Bean;

/** The operator, as a Spring application. The chart gives it its settings. */
@SpringBootApplication(proxyBeanMethods = false)
@EnableConfigurationProperties(Main.Settings.class)
public class Main {
  /**
   * @param namespaces those to watch; empty for all
   * @param lease its name, in the operator's own namespace
   */
  @ConfigurationProperties("torchstore")
  record Settings(Images images, @DefaultValue Set<String> namespaces, String lease) {}

  private static final int PASSES_AT_ONCE = 16;

  public static void main(String[] arguments) {
    SpringApplication.run(Main.class, arguments);
  }

  @Bean(initMethod = "start", destroyMethod = "stop")
  Operator operator(Settings settings) {
    // The API server takes this as the manager of the fields that a request sets.
    Config config = new ConfigBuilder().withUserAgent(Names.OPERATOR).build();
    var operator =
        new Operator(overrider ->
            overrider
                .withKubernetesClient(new KubernetesClientBuilder().withConfig(config).build())
                .withConcurrentReconciliationThreads(PASSES_AT_ONCE)
                .withLeaderElectionConfiguration(
                    LeaderElectionConfigurationBuilder.aLeaderElectionConfiguration(
                            settings.lease())
                        .withLeaseNamespace(config.getNamespace())
                        .build()));
    operator.register(
        new StoreReconciler(settings.images()),
        controller -> {
          controller
              .withName(Names.OPERATOR)
              .withFieldManager(Names.OPERATOR)
              .withGenerationAware(false);
          controller.withRetry(
              GenericRetry.defaultLimitedExponentialRetry()
                  .withoutMaxAttempts()
                  .setMaxInterval(30_000));
          if (!settings.namespaces().isEmpty()) {
            controller.settingNamespaces(settings.namespaces());
          }
        });
    return operator;
  }
}
