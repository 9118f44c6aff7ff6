package io.torchstore.operator.children;

/** What pods run unless their spec names an image. */
public record Images(String controller, String volume) {}
