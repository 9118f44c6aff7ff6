package io.torchstore.volume;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** Stands between a test's clients and its servers, and can stop all that passes. */
final class Wiretap implements AutoCloseable {
  private final List<AutoCloseable> sockets = new CopyOnWriteArrayList<>();
  private long budgetBytes = Long.MAX_VALUE;
  private boolean closed;

  /** Listens on a free port of {@code front}, and forwards to the same port of {@code back}. */
  int forward(InetAddress front, InetAddress back) throws IOException {
    var listener = new ServerSocket(0, 50, front);
    sockets.add(listener);
    Thread.startVirtualThread(() -> accept(listener, back));
    return listener.getLocalPort();
  }

  private void accept(ServerSocket listener, InetAddress back) {
    while (!listener.isClosed()) {
      try {
        Socket client = listener.accept();
        sockets.add(client);
        var server = new Socket(back, listener.getLocalPort());
        sockets.add(server);
        Thread.startVirtualThread(() -> pump(client, server));
        Thread.startVirtualThread(() -> pump(server, client));
      } catch (IOException _) {
        // The tap or the server has closed.
      }
    }
  }

  private void pump(Socket from, Socket to) {
    byte[] buffer = new byte[64 << 10];
    try (from;
        to) {
      to.setTcpNoDelay(true);
      for (int size; (size = from.getInputStream().read(buffer)) > 0 && take(size); ) {
        to.getOutputStream().write(buffer, 0, size);
      }
    } catch (IOException | InterruptedException _) {
      // Either end has hung up.
    }
  }

  private synchronized boolean take(int bytes) throws InterruptedException {
    while (isFrozen() && !closed) {
      wait();
    }
    budgetBytes -= bytes;
    return !closed;
  }

  /** Passes that many more bytes, and then looks like a frozen host. */
  synchronized void allow(long bytes) {
    budgetBytes = bytes;
    notifyAll();
  }

  synchronized boolean isFrozen() {
    return budgetBytes <= 0;
  }

  /** From then on it looks like a dead process. */
  @Override
  public void close() throws Exception {
    for (AutoCloseable socket : sockets) {
      socket.close();
    }
    synchronized (this) {
      closed = true;
      notifyAll();
    }
  }
}
