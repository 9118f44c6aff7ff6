package io.torchstore.operator.plan;

/** One thing to do to a slot's pod. */
public record Step(Action action, PodSlot slot) {
  public enum Action {
    CREATE,
    /** Puts back the labels and the image that somebody edited. */
    RESTORE,
    DRAIN,
    UNDRAIN,
    REMOVE,
    /** Makes the slot's controller the last of the group. */
    RESIZE
  }
}
