package io.torchstore.volume.disk;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.SYNC;
import static java.nio.file.StandardOpenOption.TRUNCATE_EXISTING;

import com.google.common.hash.Hashing;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Says whose folder it is. Owns the layout of its two equal files, of which one good one will do:
 *
 * <pre>
 * format=1
 * volume=ID
 * store=ID
 * crc32=the CRC-32 of the lines above, in eight hexadecimal digits
 * </pre>
 */
record Label(String volume, String store) {
  static final int FORMAT = 1;

  private static final List<String> FILES = List.of("label", "label.copy");

  /** What the label of every format has. */
  private static final Pattern FRAME = Pattern.compile("(?s)(format=(\\d+)\n(.*))crc32=\\w+\n");

  private static final Pattern FIELDS = Pattern.compile("volume=(.+)\nstore=(.+)\n");

  /** Empty if the folder has none yet. */
  static Optional<Label> in(Path folder) throws IOException {
    List<Path> files = FILES.stream().map(folder::resolve).filter(Files::exists).toList();
    for (Path file : files) {
      Matcher frame = FRAME.matcher(Files.readString(file, ISO_8859_1));
      if (frame.matches() && frame.group().equals(withChecksum(frame.group(1)))) {
        checkFormat(file, frame.group(2));
        Matcher fields = FIELDS.matcher(frame.group(3));
        if (fields.matches()) {
          return Optional.of(new Label(fields.group(1), fields.group(2)));
        }
      }
    }
    if (!files.isEmpty()) {
      throw new DamagedFile(files.getFirst(), "is damaged, and has no good copy");
    }
    return Optional.empty();
  }

  static void checkFormat(Path file, String format) {
    if (!format.equals(Integer.toString(FORMAT))) {
      throw StoreException.invalid(
          "%s has format %s, and this release reads only format %d. Use the release that wrote it."
              .formatted(file, format, FORMAT));
    }
  }

  private static String withChecksum(String lines) {
    return "%scrc32=%08x\n".formatted(lines, Hashing.crc32().hashString(lines, ISO_8859_1).asInt());
  }

  /** Leaves a file that is right as it is. The caller flushes the folder. */
  void writeTo(Path folder) throws IOException {
    String text = withChecksum("format=%d\nvolume=%s\nstore=%s\n".formatted(FORMAT, volume, store));
    for (String name : FILES) {
      Path file = folder.resolve(name);
      if (!Files.exists(file) || !Files.readString(file, ISO_8859_1).equals(text)) {
        Path draft = folder.resolve("label.partial");
        Files.writeString(draft, text, ISO_8859_1, CREATE, TRUNCATE_EXISTING, SYNC);
        Files.move(draft, file, ATOMIC_MOVE);
      }
    }
  }
}
