package io.torchstore.client;

import java.util.Arrays;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;

/** Names of entries, each of which is also a pattern of Python's fnmatch. */
record NamePatterns(List<Pattern> patterns) {
  static final NamePatterns NONE = new NamePatterns(List.of());

  /** A wildcard, a set of characters, or any one character. */
  private static final Pattern TOKEN = Pattern.compile("\\[(!?+)(]?+[^]]*)]|.", Pattern.DOTALL);

  static NamePatterns of(String[] globs) {
    return new NamePatterns(Arrays.stream(globs).map(NamePatterns::compile).toList());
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

  boolean matches(String name) {
    return patterns.stream().anyMatch(pattern -> pattern.matcher(name).matches());
  }
}
