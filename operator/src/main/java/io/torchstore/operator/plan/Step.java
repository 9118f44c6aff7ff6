package io.torchstore.operator.plan;

/** One thing to do to a seat's pod. */
public record Step(Action action, Seat seat) {
  public enum Action {
    CREATE,
    /** Puts back the labels and the image that somebody edited. */
    RESTORE,
    DRAIN,
    UNDRAIN,
    REMOVE
  }
}
