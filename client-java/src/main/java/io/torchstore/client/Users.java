package io.torchstore.client;

/** Puts off the freeing of something until it is retired and its last user has left. */
final class Users {
  private final Runnable free;
  private int count;
  private volatile boolean retired;

  Users(Runnable free) {
    this.free = free;
  }

  /** Unless it says no, {@link #leave} must follow. */
  synchronized boolean enter() {
    count += retired ? 0 : 1;
    return !retired;
  }

  void leave() {
    synchronized (this) {
      if (--count > 0 || !retired) {
        return;
      }
    }
    free.run();
  }

  void retire() {
    synchronized (this) {
      if (!enter()) {
        return;
      }
      retired = true;
    }
    leave();
  }

  boolean isRetired() {
    return retired;
  }
}
