package io.torchstore.client;

import java.util.concurrent.ExecutorService;

/** What each part of the {@link Contract} is given. All of it ends with the test. */
interface Fixture {
  long MIB = 1 << 20;

  Transport transport();

  Tensors tensors();

  /** A client of the large server. */
  TorchStore store();

  TorchStore connect(Server server);

  ExecutorService threads();

  default TransportStats moved() {
    return store().stats().get(transport());
  }

  default PutOptions rank(int rank, int size) {
    return PutOptions.DEFAULT.withWriters(new Ranks("run", rank, size));
  }
}
