"""Copies of the checkout, and Python environments that know nothing of it."""

import os
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

from harness import CLONE

_HIDE_JDKS = """
for folder in /usr/lib/jvm /usr/java /opt/java ~/.sdkman ~/.jdks; do
  [ ! -d "$folder" ] || mount -t tmpfs none "$folder"
done
exec "$@"
"""
NO_JAVA = (
    *("unshare", "--mount", "sh", "-ec", _HIDE_JDKS, "sh"),
    *("env", "-u", "JAVA_HOME", "-u", "CONDA_PREFIX", "PATH=/usr/bin:/bin"),
)
"""A prefix for a command, which then finds no Java and no activated environment."""


def attempt(*command, cwd="/", **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=cwd, env=inherited | environment, capture_output=True, text=True
    )


def output(*command, **options):
    ended = attempt(*command, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def commit_tracked_files(repository):
    """Makes a repository of the files that git tracks, as the working tree has them."""
    for name in output("git", "ls-files", "-z", cwd=CLONE).split("\0")[:-1]:
        if os.path.lexists(CLONE / name):
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CLONE / name, repository / name, follow_symlinks=False)
    git = "git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "--force", "."], ["commit", "--message=Copy"]):
        output(*git, *arguments, GIT_CONFIG_GLOBAL=os.devnull)


class Environment:
    """A venv with links to this interpreter's packages, apart from TorchStore's own."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.command = folder / "bin/python", folder / "bin/torchstore"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        packages = {
            p.name: p for each in site.getsitepackages()[::-1] for p in Path(each).glob("*")
        }
        for name, package in packages.items():
            if "torchstore" not in name:
                (borrowed / name).symlink_to(package)
        (self.site / "borrowed.pth").write_text(f"{borrowed}\n")
        self.pip_install = self.python, "-m", "pip", "install", "--no-cache-dir"
