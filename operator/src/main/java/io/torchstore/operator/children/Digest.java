package io.torchstore.operator.children;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.springframework.util.DigestUtils;

/** Short names for long texts. */
final class Digest {
  private Digest() {}

  static String of(String text, int characters) {
    return DigestUtils.md5DigestAsHex(text.getBytes(UTF_8)).substring(0, characters);
  }
}
