package io.torchstore.controller;

import java.nio.file.Path;
import java.time.Duration;

/**
 * What the owner of a controller chooses.
 *
 * @param logFolder an empty folder for the Raft log
 * @param openTimeout how long an open version waits for its next writer
 */
public record ControllerSettings(Path logFolder, int keepVersions, Duration openTimeout) {}
