"""The Java client's side of a test."""

import subprocess

from harness import CLONE

BUILT = CLONE / "integration-tests/java-client/target/tests"


def java_program():
    home = subprocess.check_output([CLONE / "cli/src/dist/bin/find-java"], text=True).strip()
    return f"{home}/bin/java"


def java(program, *arguments, options=("-XX:TieredStopAtLevel=1",)):
    """Runs a class of the Java client's tests, with no JDK or Maven, and gives its lines."""
    assert (BUILT / "classes").is_dir(), "run ./check, or build_java_tests of scripts/setup.sh"
    command = [
        java_program(),
        "--enable-native-access=ALL-UNNAMED",
        "--sun-misc-unsafe-memory-access=allow",
        f"-Dtorchstore.clone={CLONE}",
        f"--class-path={BUILT}/classes:{BUILT}/lib/*:{CLONE}/cli/target/torchstore/lib/*",
        *options,
        f"io.torchstore.client.{program}",
    ]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()
