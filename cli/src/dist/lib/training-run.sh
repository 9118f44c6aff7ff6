# shellcheck shell=bash
# Makes the JVM's ahead-of-time caches for the distribution at $DIST, in the current folder.

# Runs a command, and records the classes that it used as $1.aot.
record() {
  TORCHSTORE_JAVA_OPTIONS=-XX:AOTCacheOutput=$1.aot \
    timeout --foreground --verbose --kill-after=10 300 "$DIST/bin/torchstore" "${@:2}"
}

# Runs the client commands against a store, which ends when its input is closed. A JVM loads all of
# its cache as it starts, so client commands have one without Spring.
training_run() (
  local address store input
  unset "${!TORCHSTORE_@}"
  TORCHSTORE_TOKEN=$(</proc/sys/kernel/random/uuid)
  export TORCHSTORE_TOKEN
  coproc record service serve --owned --port 0 --http-port 0
  store=$! input=${COPROC[1]}
  read -r _ address _ <&"${COPROC[0]}" && record client training-run --address "${address#grpc=}" || exit
  exec {input}>&-
  wait "$store"
)
