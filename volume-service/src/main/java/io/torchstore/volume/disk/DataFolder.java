package io.torchstore.volume.disk;

import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.WRITE;

import com.google.common.io.MoreFiles;
import io.torchstore.protocol.Sizes;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Spans;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.FileStore;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.BooleanSupplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Owns one volume's folder and the lock on it. A piece's file gets its name only once it is whole
 * and flushed, and no name is used twice, so a late removal cannot hit a later write of the piece.
 */
public final class DataFolder implements AutoCloseable {
  /** The pieces that a folder held when it was opened, and how many damaged ones were removed. */
  public record Found(List<PieceFile> pieces, int damaged) {}

  private static final Logger LOG = LoggerFactory.getLogger(DataFolder.class);
  private static final String NO_SPACE = "No space left on device";

  /** Pieces leave this much free, or a sixteenth if that is less: a controller may log there. */
  private static final long SPARED_BYTES = 256 << 20;

  private final Path path;
  private final Path pieces;
  private final String volume;
  private final FileChannel lock;
  private final FileStore device;
  private final CompletableFuture<String> store = new CompletableFuture<>();
  private final Queue<Path> unwanted = new ConcurrentLinkedQueue<>();

  private DataFolder(Path path, String volume) throws IOException {
    this.path = path;
    this.volume = volume;
    var ownerOnly = PosixFilePermissions.fromString("rwx------");
    pieces = path.resolve("pieces");
    Files.createDirectories(pieces, PosixFilePermissions.asFileAttribute(ownerOnly));
    device = Files.getFileStore(pieces);
    lock = FileChannel.open(path.resolve("lock"), CREATE, WRITE);
  }

  /** Makes the folder if there is none. One that is not this volume's is refused, untouched. */
  public static DataFolder open(Path path, String volume) {
    try {
      var folder = new DataFolder(path.toAbsolutePath(), volume);
      try {
        folder.claim();
      } catch (IOException | RuntimeException refused) {
        folder.close();
        throw refused;
      }
      return folder;
    } catch (IOException failure) {
      throw unusable(path, failure);
    }
  }

  /** The id of the volume that has used a folder. */
  public static Optional<String> volumeOf(Path path) {
    try {
      return Label.in(path).map(Label::volume);
    } catch (IOException failure) {
      throw unusable(path, failure);
    }
  }

  private static StoreException unusable(Path path, IOException failure) {
    return StoreException.invalid(
        "cannot use %s for a volume's data: %s".formatted(path, describe(failure)));
  }

  /** Most of Java's own messages about files name the file and not the fault. */
  public static String describe(Exception failure) {
    return failure instanceof DamagedFile || failure.getClass() == IOException.class
        ? String.valueOf(failure.getMessage())
        : failure.toString();
  }

  /** Java has only the C library's words for it, which the launcher keeps in English. */
  public static boolean meansFull(Exception failure) {
    String words = String.valueOf(failure.getMessage());
    return words.contains(NO_SPACE) || words.contains("Disk quota exceeded");
  }

  private void claim() throws IOException {
    if (!tryLock()) {
      throw new IOException("another volume is using it. Stop that, or choose another --data-dir.");
    }
    Label label = Label.in(path).orElse(null);
    if (label == null) {
      if (!MoreFiles.listFiles(pieces).isEmpty()) {
        throw new IOException("it has pieces, but no label to say whose they are");
      }
      return;
    }
    if (!label.volume().equals(volume)) {
      throw new IOException(
          "it belongs to volume %s, not %s. Start it with that --id, or choose another --data-dir."
              .formatted(label.volume(), volume));
    }
    store.complete(label.store());
    try {
      label.writeTo(path);
    } catch (IOException failure) {
      LOG.warn("Could not mend the label in {}: {}", path, describe(failure));
    }
  }

  private boolean tryLock() throws IOException {
    try {
      return lock.tryLock() != null;
    } catch (OverlappingFileLockException heldByThisProcess) {
      return false;
    }
  }

  public Path path() {
    return path;
  }

  /** Empty until the folder's first volume has joined a store. */
  public String storeId() {
    return store.getNow("");
  }

  /** Makes the folder that store's for good, unless it has one. */
  public void join(String storeId) {
    if (store.isDone()) {
      return;
    }
    try {
      new Label(volume, storeId).writeTo(path);
      // Any folder on the way there may be as new as this one.
      for (Path each = path; each != null; each = each.getParent()) {
        if (Files.isWritable(each) && Files.isReadable(each)) {
          flush(each);
        }
      }
    } catch (IOException failure) {
      throw unusable(path, failure);
    }
    store.complete(storeId);
  }

  /** Removes the files that are half-written or plainly damaged. Call it before any write. */
  public Found scan() {
    Map<Long, PieceFile> found = new HashMap<>();
    int damaged = 0;
    try {
      for (Path file : MoreFiles.listFiles(pieces)) {
        String kind = MoreFiles.getFileExtension(file);
        try {
          if (kind.equals("partial")) {
            Files.delete(file);
          } else if (kind.equals("piece")) {
            add(PieceFile.at(file), found);
          }
        } catch (DamagedFile damage) {
          LOG.error("Removing a damaged file: {}", damage.getMessage());
          Files.deleteIfExists(file);
          damaged++;
        }
      }
      // The last process may have died between naming a file and flushing the name.
      flush(pieces);
    } catch (IOException failure) {
      throw unusable(path, failure);
    }
    return new Found(new ArrayList<>(found.values()), damaged);
  }

  /** Of two files of one piece, the later may have been written to replace a damaged one. */
  private static void add(PieceFile piece, Map<Long, PieceFile> found) throws IOException {
    PieceFile other = found.putIfAbsent(piece.id(), piece);
    if (other != null) {
      boolean isLater =
          Files.getLastModifiedTime(piece.path()).compareTo(Files.getLastModifiedTime(other.path()))
              > 0;
      found.put(piece.id(), isLater ? piece : other);
      Files.delete((isLater ? other : piece).path());
    }
  }

  /** What pieces could take besides what they do. */
  public long freeBytes() {
    try {
      long spared = Math.min(SPARED_BYTES, device.getTotalSpace() / 16);
      return Math.max(0, device.getUsableSpace() - spared);
    } catch (IOException failure) {
      throw unusable(path, failure);
    }
  }

  /**
   * Returns once the file and its name would outlast a power cut, or with none if the piece stops
   * being wanted. {@code isWanted} is asked after each read of {@code source}, so the pages may be
   * reused as soon as it says no.
   */
  public Optional<PieceFile> write(
      long id, long sizeBytes, String gpu, Spans source, BooleanSupplier isWanted)
      throws IOException {
    // A client may hear of the volume a moment before the volume hears of its store.
    store.join();
    String name = "%d-%016x".formatted(id, ThreadLocalRandom.current().nextLong());
    var piece = new PieceFile(pieces.resolve(name + ".piece"), id, sizeBytes, gpu);
    Path draft = pieces.resolve(name + ".partial");
    checkRoomFor(piece);
    try (FileChannel file = FileChannel.open(draft, CREATE_NEW, WRITE)) {
      if (!piece.write(source, file, isWanted)) {
        return Optional.empty();
      }
      file.force(true);
      Files.move(draft, piece.path(), ATOMIC_MOVE);
      flush(pieces);
      return Optional.of(piece);
    } catch (IOException failure) {
      delete(piece.path());
      throw failure;
    } finally {
      delete(draft);
    }
  }

  private void checkRoomFor(PieceFile piece) throws IOException {
    if (piece.fileBytes() > freeBytes()) {
      deleteUnwanted();
      long freeBytes = freeBytes();
      if (piece.fileBytes() > freeBytes) {
        throw new IOException("%s (%s free)".formatted(NO_SPACE, Sizes.format(freeBytes)));
      }
    }
  }

  /** Does not block. The file goes with the next {@link #deleteUnwanted}. */
  public void discard(PieceFile piece) {
    unwanted.add(piece.path());
  }

  public synchronized void deleteUnwanted() {
    for (Path file = unwanted.poll(); file != null; file = unwanted.poll()) {
      delete(file);
    }
  }

  /** A file that stays is found at the next start, and ordered freed again. */
  private static void delete(Path file) {
    try {
      Files.deleteIfExists(file);
    } catch (IOException failure) {
      LOG.warn("Could not remove a file: {}", describe(failure));
    }
  }

  private static void flush(Path folder) throws IOException {
    try (FileChannel entries = FileChannel.open(folder)) {
      entries.force(true);
    }
  }

  @Override
  public void close() {
    deleteUnwanted();
    try {
      lock.close();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }
}
