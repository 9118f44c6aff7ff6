package io.torchstore.protocol;

import com.google.common.base.Splitter;
import com.google.common.net.HostAndPort;
import java.util.List;
import java.util.regex.Pattern;

/** Addresses as people type them. */
public final class Addresses {
  public static final int DEFAULT_PORT = 7700;

  private static final Pattern SCHEME_AND_SLASH = Pattern.compile("^[A-Za-z][\\w+.-]*:///?|/$");
  private static final Pattern HOST = Pattern.compile("[\\w.:%-]+");

  private static final Pattern TLS_SCHEME = Pattern.compile("(?i)(^|,)\\s*(https|grpcs)://");

  private Addresses() {}

  public static boolean asksForTls(String text) {
    return TLS_SCHEME.matcher(text).find();
  }

  /** The comma-separated addresses, each as {@code host:port}. Never empty. */
  public static List<String> parse(String text) {
    List<String> typed = Splitter.on(',').trimResults().omitEmptyStrings().splitToList(text);
    if (typed.isEmpty()) {
      throw notAnAddress(text);
    }
    return typed.stream().map(Addresses::parseOne).toList();
  }

  private static String parseOne(String text) {
    HostAndPort address;
    try {
      address =
          HostAndPort.fromString(SCHEME_AND_SLASH.matcher(text).replaceAll(""))
              .requireBracketsForIPv6()
              .withDefaultPort(DEFAULT_PORT);
    } catch (IllegalArgumentException malformed) {
      throw notAnAddress(text);
    }
    if (!HOST.matcher(address.getHost()).matches() || address.getPort() == 0) {
      throw notAnAddress(text);
    }
    return address.toString();
  }

  /** A host's name or address, without spaces and brackets. */
  public static String host(String text) {
    String host = text.strip().replaceAll("^\\[(.*)]$", "$1");
    if (!HOST.matcher(host).matches() || host.chars().filter(c -> c == ':').count() == 1) {
      throw StoreException.invalid(
          "\"%s\" is not a host: write a name or an IP address, with no port".formatted(text));
    }
    return host;
  }

  public static String format(String host, int port) {
    return HostAndPort.fromParts(host, port).toString();
  }

  private static StoreException notAnAddress(String text) {
    return StoreException.invalid(
        "\"%s\" is not an address: write one such as store:7700, 10.0.0.5:7700 or [::1]:7700"
            .formatted(text));
  }
}
