package io.torchstore.client;

import io.torchstore.protocol.plan.Element;
import java.util.Arrays;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;
import org.jspecify.annotations.Nullable;

/** Which entries are stored in another dtype. */
record Casting(@Nullable Element transfer, List<Pattern> keep) {
  static final Casting NONE = new Casting(null, List.of());

  /** A wildcard, a set of characters, or any one character, as in Python's fnmatch. */
  private static final Pattern TOKEN = Pattern.compile("\\[(!?+)(]?+[^]]*)]|.", Pattern.DOTALL);

  static Casting to(DType dtype, String[] keep) {
    if (!dtype.element().isCastable()) {
      throw TorchStoreException.invalid(
          "the transfer dtype must be float16, bfloat16, float32 or float64, not " + dtype);
    }
    return new Casting(dtype.element(), Arrays.stream(keep).map(Casting::compile).toList());
  }

  private static Pattern compile(String glob) {
    String regex = TOKEN.matcher(glob).replaceAll(token -> Matcher.quoteReplacement(regex(token)));
    try {
      return Pattern.compile(Pattern.quote(glob) + "|" + regex, Pattern.DOTALL);
    } catch (PatternSyntaxException backwardRange) {
      throw TorchStoreException.invalid(Checks.quoted(glob) + " is not a pattern");
    }
  }

  private static String regex(MatchResult token) {
    if (token.group(2) != null) {
      String members = token.group(2).replaceAll("[\\\\\\[\\]^&]", "\\\\$0");
      return (token.group(1).isEmpty() ? "[" : "[^") + members + "]";
    }
    return switch (token.group()) {
      case "*" -> ".*";
      case "?" -> ".";
      default -> Pattern.quote(token.group());
    };
  }

  Element stored(String name, Element held) {
    return transfer == null
            || !held.isCastable()
            || keep.stream().anyMatch(pattern -> pattern.matcher(name).matches())
        ? held
        : transfer;
  }
}
