package io.torchstore.transport.local;

import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.torchstore.protocol.Limits;
import io.torchstore.transport.linux.MemoryFile;
import java.lang.invoke.VarHandle;

/**
 * The page by which a volume tells a local client that its leases have been ended. It costs the
 * client no call, and one that was stopped sees it as soon as it runs. Owns the layout:
 *
 * <pre>
 * 0  u64  read leases up to this number have been ended
 * 8  u64  the memory of those up to this number may have been reused
 * </pre>
 */
public final class RecallPage implements AutoCloseable {
  private static final VarHandle WORD = JAVA_LONG.varHandle();
  private static final long RECALLED = 0;
  private static final long TAKEN = 8;

  private final MemoryFile file;
  private long lastTaken;
  private boolean closed;

  /** The volume's end. */
  public RecallPage() {
    file = new MemoryFile("torchstore-recalls", Limits.PAGE_BYTES);
  }

  /** The client's end, which takes over the descriptor. */
  RecallPage(int descriptor) {
    file = new MemoryFile(descriptor, Limits.PAGE_BYTES, true);
  }

  public int descriptor() {
    return file.descriptor();
  }

  public void recallThrough(long lease) {
    raise(RECALLED, lease);
  }

  /** Must come before the memory is reused. */
  public void takeThrough(long lease) {
    raise(TAKEN, lease);
  }

  private synchronized void raise(long word, long lease) {
    if (!closed && lease > read(word)) {
      WORD.setVolatile(file.bytes(), word, lease);
    }
  }

  public synchronized boolean isTaken(long lease) {
    return lease <= (closed ? lastTaken : read(TAKEN));
  }

  private long read(long word) {
    return (long) WORD.getVolatile(file.bytes(), word);
  }

  @Override
  public synchronized void close() {
    if (!closed) {
      lastTaken = read(TAKEN);
      closed = true;
      file.close();
    }
  }
}
