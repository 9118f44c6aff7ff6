/** What the commands that talk to a store share: options, output and exit codes. No Spring. */
package io.torchstore.cli.client;
