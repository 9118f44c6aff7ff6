package io.torchstore.client;

import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Tag;

/** Runs the contract on every transport, from the host and from a GPU. */
class ContractTest {
  @Nested
  class Shm extends Contract {
    Shm() {
      super(Transport.SHM, false);
    }
  }

  @Nested
  class Ucx extends Contract {
    Ucx() {
      super(Transport.UCX, false);
    }
  }

  @Nested
  class Tcp extends Contract {
    Tcp() {
      super(Transport.TCP, false);
    }
  }

  @Nested
  class Grpc extends Contract {
    Grpc() {
      super(Transport.GRPC, false);
    }
  }

  @Nested
  @Tag("gpu")
  class CudaIpcFromHost extends Contract {
    CudaIpcFromHost() {
      super(Transport.CUDA_IPC, false);
    }
  }

  @Nested
  class CudaIpc extends GpuContract {
    CudaIpc() {
      super(Transport.CUDA_IPC);
    }
  }

  @Nested
  class ShmFromGpu extends GpuContract {
    ShmFromGpu() {
      super(Transport.SHM);
    }
  }

  @Nested
  class UcxFromGpu extends GpuContract {
    UcxFromGpu() {
      super(Transport.UCX);
    }
  }

  @Nested
  class TcpFromGpu extends GpuContract {
    TcpFromGpu() {
      super(Transport.TCP);
    }
  }

  @Nested
  class GrpcFromGpu extends GpuContract {
    GrpcFromGpu() {
      super(Transport.GRPC);
    }
  }
}
