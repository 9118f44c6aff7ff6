"""Earlier releases, built from the repository's history."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from harness import CLONE

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torchstore/releases"


@contextlib.contextmanager
def _locked():
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(_CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Release(NamedTuple):
    """`format` is that of its catalog."""

    commit: str
    format: int

    @property
    def tree(self):
        return _CACHE / self.commit

    @property
    def command(self):
        return str(self.tree / "cli/target/torchstore/bin/torchstore")

    @property
    def client(self):
        return self.tree / "client-python/src"

    @property
    def obstacle(self):
        """Why it cannot be built, or nothing."""
        known = ["git", "cat-file", "-e", self.commit]
        if self.tree.exists() or not subprocess.run(known, cwd=CLONE).returncode:
            return ""
        return f"this clone lacks commit {self.commit[:7]}: run `git fetch --unshallow`"

    def check_out(self):
        """Its Python client then runs."""
        with _locked():
            if not self.tree.exists():
                self._unpack()
        return self

    def build(self):
        """Takes a moment if it is built, and waits for another process that is building it."""
        self.check_out()
        with _locked():
            subprocess.run(
                ["bash", "-ec", "source scripts/setup.sh; build_server"], cwd=self.tree, check=True
            )
        return self

    def build_images(self, tag):
        """Returns their files."""
        subprocess.run([self.build().tree / "images/build.sh", "--tag", tag], check=True)
        return sorted(self.tree.glob("images/target/*.tar"))

    def _unpack(self):
        archive = subprocess.check_output(["git", "archive", self.commit], cwd=CLONE)
        draft = _CACHE / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        subprocess.run(["tar", "-x"], input=archive, cwd=draft, check=True)
        draft.rename(self.tree)


RELEASES = [Release("9dce53b37c45fedce29716c49200cbf614fdeaa2", format=1)]
