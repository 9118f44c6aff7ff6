/**
 * The Java client of TorchStore. Start at {@link io.torchstore.client.TorchStore}.
 *
 * <p>It runs on Linux x86-64, in a JVM started with {@code --enable-native-access=ALL-UNNAMED}. No
 * argument may be null.
 */
@NullMarked
package io.torchstore.client;

import org.jspecify.annotations.NullMarked;
