package io.torchstore.controller;

import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.raft.LogSettings;

/** What the owner of a controller chooses. The rules of the member that leads are the store's. */
public record ControllerSettings(LogSettings log, Settings rules) {}
