package io.torchstore.operator.children;

/** The two kinds of pod. */
public enum Role {
  CONTROLLER("controller"),
  VOLUME("volume");

  /** In names and labels, and as the command that such a pod runs. */
  final String word;

  Role(String word) {
    this.word = word;
  }
}
