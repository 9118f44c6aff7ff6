package io.torchstore.operator.children;

import static org.assertj.core.api.Assertions.assertThat;

import io.fabric8.kubernetes.api.model.Secret;
import io.torchstore.operator.Stores;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class SecretsTest {
  private final Names names = Stores.of("");
  private final Tokens first = new Tokens(_ -> Optional.empty());
  private final Map<String, Secret> cluster = new HashMap<>();

  @BeforeEach
  void apply() {
    cluster.put(names.tokens(), Secrets.tokens(names, first));
    Secrets.forClients(names, first, Optional.empty())
        .forEach(each -> cluster.put(each.getMetadata().getName(), each));
  }

  private List<String> keptRoles(Optional<Secret> lastSeen) {
    Tokens now = Secrets.inForce(names, name -> Optional.ofNullable(cluster.get(name)), lastSeen);
    return Stream.of("admin", "write", "read")
        .filter(role -> now.of(role).equals(first.of(role)))
        .toList();
  }

  @Test
  void tokenThatIsTakenOutOfTheSecretDoesNotComeBack() {
    cluster.get(names.tokens()).getData().put("read", "");

    assertThat(keptRoles(Optional.of(Secrets.tokens(names, first))))
        .containsExactly("admin", "write");
  }

  @Test
  void deletedSecretComesBackAndEvenANewOperatorLocksNoClientOut() {
    Secret deleted = cluster.remove(names.tokens());

    assertThat(keptRoles(Optional.of(deleted))).containsExactly("admin", "write", "read");
    assertThat(keptRoles(Optional.empty())).containsExactly("write", "read");
  }
}
