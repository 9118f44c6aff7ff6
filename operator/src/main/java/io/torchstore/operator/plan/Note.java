package io.torchstore.operator.plan;

/** The reason and the message of a condition or an event. */
public record Note(String reason, String message) {}
