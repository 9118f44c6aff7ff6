"""The client commands as child processes."""

import json
import os
import subprocess

from harness.server import COMMAND


def run(*arguments, prefix=(), **environment):
    return subprocess.run(
        [*prefix, COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
        timeout=280,
    )


def output(*arguments, **options):
    """What a command that succeeds prints."""
    ended = run(*arguments, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def result(*arguments, **options):
    return json.loads(output(*arguments, "--json", **options))


def refusal(status, *arguments, **options):
    """The one line of a command that fails."""
    ended = run(*arguments, **options)
    assert (ended.returncode, ended.stdout) == (status, ""), ended.stderr
    (line,) = ended.stderr.splitlines()
    assert line.startswith("torchstore: ")
    return line
