package io.torchstore.volume.disk;

import java.io.IOException;
import java.nio.file.Path;

/** A file is not as it was written, so reading it again will not help. */
public final class DamagedFile extends IOException {
  DamagedFile(Path file, String fault) {
    super(file + " " + fault);
  }
}
