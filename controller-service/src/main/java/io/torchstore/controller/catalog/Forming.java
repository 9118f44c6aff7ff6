package io.torchstore.controller.catalog;

import java.util.List;

/** A start of a group that still lacks a rank, with the processes that it has. */
public record Forming(String firstInstance, List<String> instances, long lastPutMillis) {}
