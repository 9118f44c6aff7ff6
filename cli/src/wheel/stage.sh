#!/usr/bin/env bash
# Lays out the command, its jars and a Java runtime in that folder, for the server's wheel.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../../.."
source scripts/setup.sh

server_is_built || build_jars
mkdir "$1"/{bin,lib}
cp "$DIST/bin/torchstore" "$1/bin/"
cp "$DIST"/lib/*.{jar,sh} "$1/lib/"
link_runtime "$1/runtime" --strip-java-debug-attributes
# Spring needs java.desktop for java.beans alone, and nothing draws or plays.
rm -f "$1"/runtime/lib/lib{awt*,fontmanager,freetype,javajpeg,jawt,jsound,lcms,mlib_image,splashscreen}.so
