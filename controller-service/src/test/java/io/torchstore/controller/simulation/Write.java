package io.torchstore.controller.simulation;

/**
 * One put of one rank, which also stands for the bytes of its piece.
 *
 * @param rollbacks how often its job had rolled back by then
 * @param take tells a step's values from those that the step had before a rollback
 * @param replica the value of the entry that several ranks hold, or 0 if this one does not
 * @param beganAt counts the model's events
 */
record Write(
    String id,
    Job job,
    int rank,
    long step,
    int rollbacks,
    int take,
    long replica,
    boolean saysRollback,
    long beganAt,
    long beganMillis) {
  Job.Kind kind() {
    return job.kindOf(step);
  }

  @Override
  public String toString() {
    return "rank %d of %s at step %d.%d".formatted(rank, job.start, step, take);
  }
}
