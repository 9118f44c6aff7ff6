package io.torchstore.service.access;

import com.google.common.net.HttpHeaders;
import com.google.common.net.InetAddresses;
import jakarta.servlet.http.HttpServletRequest;
import java.util.Optional;
import java.util.Set;
import org.springframework.http.HttpStatus;
import org.springframework.http.ProblemDetail;

/**
 * Tells the requests that a foreign web page has made a browser send. Such a request comes from
 * inside the firewall, and with any password that the browser has remembered.
 *
 * @param hostNames what the service is called, besides its addresses; empty for any name
 */
record Origins(Set<String> hostNames) {
  Optional<ProblemDetail> refusal(HttpServletRequest request) {
    if (!isOwnName(request.getServerName())) {
      return Optional.of(
          ProblemDetail.forStatusAndDetail(
              HttpStatus.BAD_REQUEST,
              "the service does not answer to this host name. Use its IP address, or start it with"
                  + " --allow-host NAME."));
    }
    return isOwnOrigin(request)
        ? Optional.empty()
        : Optional.of(
            ProblemDetail.forStatusAndDetail(
                HttpStatus.FORBIDDEN,
                "the request comes from another site's page. To open this one, type its address."));
  }

  /** A page can point its own name at the service, and is then of the same origin. */
  private boolean isOwnName(String name) {
    return hostNames.isEmpty()
        || InetAddresses.isUriInetAddress(name)
        || hostNames.stream().anyMatch(name::equalsIgnoreCase);
  }

  /**
   * Browsers send Sec-Fetch-Site only to HTTPS and loopback. It decides if it is there, since a
   * proxy may have changed the Host. Origin comes with all that could change anything.
   */
  private static boolean isOwnOrigin(HttpServletRequest request) {
    String site = request.getHeader(HttpHeaders.SEC_FETCH_SITE);
    if (site != null) {
      return site.equals("same-origin") || site.equals("none");
    }
    String origin = request.getHeader(HttpHeaders.ORIGIN);
    return origin == null
        || origin.equalsIgnoreCase(
            request.getScheme() + "://" + request.getHeader(HttpHeaders.HOST));
  }
}
