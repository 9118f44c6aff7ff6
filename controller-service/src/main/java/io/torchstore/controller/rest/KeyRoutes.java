package io.torchstore.controller.rest;

import static io.torchstore.controller.rest.Named.DEFAULT_STORE;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.primitives.Ints;
import io.swagger.v3.oas.annotations.Operation;
import io.swagger.v3.oas.annotations.Parameter;
import io.swagger.v3.oas.annotations.media.Schema;
import io.swagger.v3.oas.annotations.tags.Tag;
import io.torchstore.controller.view.Entry;
import io.torchstore.controller.view.Key;
import io.torchstore.controller.view.Placement;
import io.torchstore.controller.view.Reader;
import io.torchstore.controller.view.Version;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.InspectRequest;
import io.torchstore.wire.Inspection;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import io.torchstore.wire.ListReadersRequest;
import io.torchstore.wire.PinRequest;
import java.util.Base64;
import java.util.List;
import java.util.UUID;
import org.jspecify.annotations.Nullable;
import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.DeleteMapping;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;

/** The routes of keys, versions, readers and pins. */
@RestController
@Tag(name = "Keys")
final class KeyRoutes {
  private static final String PAGE = "1000";

  /** Keeps the token of the empty key from being empty. */
  private static final String MARK = "k";

  record Keys(List<Key> keys, @Schema(nullable = true) @Nullable String nextPageToken) {}

  record Versions(List<Version> versions) {}

  record Readers(List<Reader> readers) {}

  record Entries(
      long version, List<Entry> entries, @Schema(nullable = true) @Nullable String nextPageToken) {}

  private final Leader leader;

  KeyRoutes(Leader leader) {
    this.leader = leader;
  }

  @Operation(summary = "A page of keys, in order, each with its newest version")
  @GetMapping("/v1/keys")
  Keys keys(
      @Parameter(description = "Whole components, split at a dot: v0 finds v0.x, and not v01")
          @RequestParam(defaultValue = "")
          String prefix,
      @RequestParam(defaultValue = "") String pageToken,
      @RequestParam(defaultValue = PAGE) int pageSize,
      @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    var request =
        ListKeysRequest.newBuilder()
            .setSpace(storeName)
            .setLimit(checked(pageSize))
            .setWithNewest(true);
    if (!prefix.isEmpty()) {
      request.setPrefix(prefix);
    }
    if (!pageToken.isEmpty()) {
      request.setAfter(decode(pageToken));
    }
    ListKeysReply page = leader.keys(request.build());
    return new Keys(Key.allOf(page), page.getMore() ? encode(page.getNamesList().getLast()) : null);
  }

  @Operation(summary = "Removes every version of a key. Needs a write token.")
  @DeleteMapping("/v1/keys")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void delete(
      @RequestParam String key, @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    var request = DeleteRequest.newBuilder().setRequestId(UUID.randomUUID().toString());
    leader.delete(request.addKeys(Named.key(storeName, key)).build());
  }

  @Operation(summary = "A key's versions, oldest first")
  @GetMapping("/v1/versions")
  Versions versions(
      @RequestParam String key, @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    var versions = leader.versions(Named.key(storeName, key)).getVersionsList();
    if (versions.isEmpty()) {
      throw new StoreException(ErrorCode.KEY_NOT_FOUND, "there is no such key");
    }
    return new Versions(versions.stream().map(Version::of).toList());
  }

  @Operation(summary = "A version, and where its pieces lie")
  @GetMapping("/v1/versions/{version}")
  Placement version(
      @Parameter(description = "A number, or newest") @PathVariable String version,
      @RequestParam String key,
      @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    var request = InspectRequest.newBuilder();
    request.setVersion(Named.version(Named.key(storeName, key), version));
    return Placement.of(leader.inspect(request.build()));
  }

  @Operation(
      summary = "A page of a version's entries: dtype, shape, and where each box lies",
      description = "Later pages are of the same version.")
  @GetMapping("/v1/versions/{version}/entries")
  Entries entries(
      @Parameter(description = "A number, or newest") @PathVariable String version,
      @RequestParam String key,
      @RequestParam(defaultValue = "") String pageToken,
      @RequestParam(defaultValue = PAGE) int pageSize,
      @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    String[] place = (pageToken.isEmpty() ? "0 " + version : decode(pageToken)).split(" ", 2);
    Integer first = Ints.tryParse(place[0]);
    if (first == null || place.length < 2) {
      throw notAToken();
    }
    if (!version.equals("newest") && Named.number(version) != Named.number(place[1])) {
      throw StoreException.invalid("pageToken is from a page of another version");
    }
    Inspection page =
        leader.inspect(
            InspectRequest.newBuilder()
                .setVersion(Named.version(Named.key(storeName, key), place[1]))
                .setFirstEntry(first)
                .setEntries(checked(pageSize))
                .build());
    long number = page.getLocated().getVersion().getNumber();
    int next = first + page.getEntriesCount();
    return new Entries(
        number,
        Entry.allOf(page),
        next < page.getEntryCount() ? encode(next + " " + number) : null);
  }

  @Operation(
      summary = "A key's subscribers: what each holds, its lag, and its last sync's times",
      description = "With no key, those of all keys in all store names.")
  @GetMapping("/v1/readers")
  Readers readers(
      @RequestParam(required = false) @Nullable String key,
      @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    var request = ListReadersRequest.newBuilder();
    if (key != null) {
      request.setKey(Named.key(storeName, key));
    }
    return new Readers(
        leader.readers(request.build()).getReadersList().stream().map(Reader::of).toList());
  }

  @Operation(summary = "Keeps a version from eviction and from its ttl. Needs a write token.")
  @PutMapping("/v1/pins/{version}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void pin(
      @PathVariable String version,
      @RequestParam String key,
      @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    leader.pin(pinRequest(storeName, key, version).setPinned(true).build());
  }

  @Operation(summary = "Lets a version go as any other would. Needs a write token.")
  @DeleteMapping("/v1/pins/{version}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void unpin(
      @PathVariable String version,
      @RequestParam String key,
      @RequestParam(defaultValue = DEFAULT_STORE) String storeName) {
    leader.pin(pinRequest(storeName, key, version).build());
  }

  private static PinRequest.Builder pinRequest(String storeName, String key, String version) {
    return PinRequest.newBuilder()
        .setRequestId(UUID.randomUUID().toString())
        .setKey(Named.key(storeName, key))
        .setVersion(Named.number(version));
  }

  private static int checked(int pageSize) {
    if (pageSize < 1 || pageSize > Limits.PAGE_ITEMS) {
      throw StoreException.invalid(
          "pageSize must be from 1 to %d, not %d".formatted(Limits.PAGE_ITEMS, pageSize));
    }
    return pageSize;
  }

  private static String encode(String place) {
    return MARK + Base64.getUrlEncoder().withoutPadding().encodeToString(place.getBytes(UTF_8));
  }

  private static String decode(String pageToken) {
    if (!pageToken.startsWith(MARK)) {
      throw notAToken();
    }
    try {
      return new String(Base64.getUrlDecoder().decode(pageToken.substring(1)), UTF_8);
    } catch (IllegalArgumentException malformed) {
      throw notAToken();
    }
  }

  private static StoreException notAToken() {
    return StoreException.invalid("pageToken is not the nextPageToken of an earlier page");
  }
}
