package io.torchstore.protocol.access;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import com.google.common.base.Splitter;
import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * The folders {@code /tmp/torchstore-user-UID*} that only this user can enter. They depend on no
 * variable and no home folder, so all of the user's processes agree on them. The name has a random
 * end only if another user took the plain one first.
 */
final class UserFolders {
  private static final Path PARENT = Path.of("/tmp");

  /** A directory with {@code rwx------}. */
  private static final int MODE = 0040700;

  private static final int SET_GROUP_ID = 02000;

  private UserFolders() {}

  static List<Path> all() throws IOException {
    int user = user();
    var own = new ArrayList<Path>();
    try (DirectoryStream<Path> named = Files.newDirectoryStream(PARENT, name(user) + "{,-*}")) {
      for (Path folder : named) {
        try {
          Map<String, Object> status =
              Files.readAttributes(folder, "unix:uid,mode", NOFOLLOW_LINKS);
          if (List.of(MODE, MODE | SET_GROUP_ID).contains(status.get("mode"))
              && Integer.valueOf(user).equals(status.get("uid"))) {
            own.add(folder);
          }
        } catch (NoSuchFileException _) {
          // Its owner has just removed it.
        }
      }
    }
    return own.stream().sorted().toList();
  }

  /** The first of them, which is made if there is none. */
  static Path first() throws IOException {
    String name = name(user());
    if (all().isEmpty()) {
      try {
        Files.createDirectory(
            PARENT.resolve(name),
            PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")));
      } catch (FileAlreadyExistsException _) {
        // Whose it is shows below.
      }
    }
    List<Path> own = all();
    return own.isEmpty() ? Files.createTempDirectory(PARENT, name + "-") : own.getFirst();
  }

  private static String name(int user) {
    return "torchstore-user-" + Integer.toUnsignedString(user);
  }

  /** The effective id. The JDK knows only names, and an account may have none. */
  private static int user() throws IOException {
    String ids =
        Files.readAllLines(Path.of("/proc/self/status")).stream()
            .filter(line -> line.startsWith("Uid:"))
            .findFirst()
            .orElseThrow();
    return Integer.parseUnsignedInt(Splitter.on('\t').splitToList(ids).get(2));
  }
}
