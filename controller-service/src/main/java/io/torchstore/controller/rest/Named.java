package io.torchstore.controller.rest;

import com.google.common.primitives.Longs;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Key;
import io.torchstore.wire.LocateRequest;

/** Turns what a request names into wire messages. A key is never part of a path. */
final class Named {
  static final String DEFAULT_STORE = "torchstore";

  private Named() {}

  static Key key(String storeName, String key) {
    return Key.newBuilder().setSpace(storeName).setName(key).build();
  }

  static LocateRequest version(Key key, String version) {
    var request = LocateRequest.newBuilder().setKey(key);
    return (version.equals("newest") ? request : request.setVersion(number(version))).build();
  }

  static long number(String version) {
    Long number = Longs.tryParse(version);
    if (number == null || number < 1) {
      throw StoreException.invalid("\"%s\" is not the number of a version".formatted(version));
    }
    return number;
  }
}
