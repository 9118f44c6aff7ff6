package io.torchstore.controller;

import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.raft.LogSettings;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Durations;
import io.torchstore.protocol.OptionChecks;
import io.torchstore.protocol.StoreException;
import io.torchstore.service.Place;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/** What a controller takes. {@code torchstore controller --help} explains each. */
@ConfigurationProperties(prefix = "torchstore.controller", ignoreUnknownFields = false)
record ControllerProperties(
    @DefaultValue("2") int keepVersions,
    @DefaultValue("1") int replication,
    @DefaultValue("30s") String repairAfter,
    @DefaultValue("10m") String lostAfter,
    @DefaultValue("30m") String openTimeout,
    @Nullable String peers,
    @Nullable Integer member) {
  ControllerProperties {
    OptionChecks.inRange("keep-versions", keepVersions, 1, Integer.MAX_VALUE);
    OptionChecks.inRange("replication", replication, 1, 8);
    OptionChecks.parses("repair-after", repairAfter, Durations::parse);
    OptionChecks.parses("lost-after", lostAfter, Durations::parse);
    OptionChecks.parses("open-timeout", openTimeout, Durations::parse);
    OptionChecks.parses("peers", peers, Addresses::parse);
    OptionChecks.inRange("member", Objects.requireNonNullElse(member, 0), 0, 6);
  }

  ControllerSettings settings(Optional<Path> dataFolder, Place place, boolean hasTls) {
    Path folder = dataFolder.orElse(place.temporaryFolder()).resolve("controller");
    boolean kept = dataFolder.isPresent();
    return new ControllerSettings(
        new LogSettings(folder, kept, group(hasTls), Objects.requireNonNullElse(member, 0)),
        new Settings(
            keepVersions,
            Durations.parse(openTimeout).toMillis(),
            replication,
            Durations.parse(repairAfter).toMillis(),
            Durations.parse(lostAfter).toMillis(),
            kept));
  }

  /** Empty for a lone controller. */
  private List<String> group(boolean hasTls) {
    if (peers == null && member == null) {
      return List.of();
    }
    if (peers == null || member == null) {
      throw StoreException.invalid("--peers and --member go together");
    }
    List<String> group = Addresses.parse(peers);
    if (!Set.of(1, 3, 5, 7).contains(group.size())) {
      throw StoreException.invalid("--peers must name 1, 3, 5 or 7 members, not " + group.size());
    }
    if (Set.copyOf(group).size() < group.size()) {
      throw StoreException.invalid("--peers names a member twice");
    }
    if (member >= group.size()) {
      throw StoreException.invalid("--member counts from 0, and must be below " + group.size());
    }
    if (Addresses.asksForTls(peers) && !hasTls) {
      throw StoreException.invalid("a member of a group with TLS needs --tls-cert and --tls-key");
    }
    return group;
  }
}
