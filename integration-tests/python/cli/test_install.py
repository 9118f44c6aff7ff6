"""Each way to install TorchStore, outside the checkout and at paths with spaces."""

import contextlib
import json
import os
import platform
import shutil
import ssl
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import safetensors.torch
import torch

from harness import CLONE, PROGRAMS, rest
from harness.certificates import Authority
from harness.checks import assert_same, eventually
from harness.installs import NO_JAVA, Environment, attempt, commit_tracked_files, output

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.timeout(900)]

FIND_JAVA = CLONE / "cli/src/dist/bin/find-java"
PROGRAM = PROGRAMS / "installed_sync.py"
NOBODY = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"
# Nothing can be written there, so no command leaves a maker of caches behind.
NO_CACHES = {"XDG_CACHE_HOME": os.devnull}
# A JVM that cannot use its cache then does not start.
ONLY_FROM_CACHE = "-XX:AOTMode=on"


@pytest.fixture(scope="module")
def folder():
    """Unlike pytest's, other users may enter it."""
    with tempfile.TemporaryDirectory(prefix="ts install ") as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


@pytest.fixture(scope="module")
def jdk():
    return output(FIND_JAVA, "javac").strip()


@pytest.fixture(scope="module")
def wheels(folder):
    listed = output(
        CLONE / "torchstore", "wheels", ".", cwd=folder, TORCHSTORE_PYTHON=sys.executable
    )
    client, server = map(Path, listed.splitlines())
    return SimpleNamespace(client=client, server=server)


@pytest.fixture(scope="module")
def installed(folder, wheels):
    environment = Environment(folder / "from wheels")
    output(*NO_JAVA, *environment.pip_install, "--no-index", wheels.client, wheels.server)
    return environment


@pytest.fixture(scope="module")
def newcomer(folder, installed):
    """A user who cannot write to the installation, and has four older ones' caches."""
    home = folder / "a home"
    caches, ended = home / ".cache/torchstore/aot", home / "ended"
    home.mkdir()
    os.chown(home, 65534, 65534)
    # At its own priority, a maker of caches would get no turn beside other tests.
    (home / "nice").write_text(f'#!/bin/sh\nshift 2\n"$@"\necho $? >>"{ended}"\n')
    (home / "nice").chmod(0o755)
    user = *NOBODY, "env", "-i", f"HOME={home}", f"PATH={home}:/usr/bin:/bin"
    output(*user, "touch", ended)
    for age in range(4):
        output(*user, "mkdir", "-p", caches / f"old{age}")
        os.utime(caches / f"old{age}", (1000 - age, 1000 - age))
    # That user may be unable to run this Python, which the command in the venv's bin needs.
    command = installed.site / "torchstore_server/bin/torchstore"
    firsts = [subprocess.Popen([*user, command, "--version"], cwd="/") for _ in range(3)]
    assert [first.wait() for first in firsts] == [0, 0, 0]

    def await_makers():
        eventually(lambda: len(ended.read_text().split()) >= len(firsts), seconds=600)

    yield SimpleNamespace(user=user, command=command, caches=caches, await_makers=await_makers)
    await_makers()


@pytest.fixture(scope="module")
def repository(folder):
    commit_tracked_files(folder / "a repository")
    return folder / "a repository"


@contextlib.contextmanager
def serving(*command, options=(), **environment):
    arguments = [*command, "serve", "--owned", "--port=0", "--http-port=0", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, cwd="/", env=os.environ | environment, **pipes) as process:
        _, address, http = (word.split("=")[-1] for word in process.stdout.readline().split())
        mapped = {each.path for each in psutil.Process(process.pid).memory_maps()}
        yield SimpleNamespace(address=address, http=http, mapped=mapped)
    assert process.returncode == 0


def assert_syncs(*python, site, **environment):
    assert json.loads(output(*python, PROGRAM, **NO_CACHES, **environment)) == {
        "client": f"{site}/torchstore/__init__.py",
        "java": f"{site}/torchstore_server/runtime/bin/java",
    }


def git_url(repository, subdirectory):
    return f"git+{repository.as_uri()}#subdirectory={subdirectory}"


def test_the_wheels_fit_an_index_and_carry_their_licences(wheels):
    assert wheels.client.name.endswith("manylinux_2_28_x86_64.manylinux_2_28_aarch64.whl")
    assert wheels.server.name.endswith(f"-py3-none-linux_{platform.machine()}.whl")
    assert wheels.server.stat().st_size < 100e6
    for wheel in (wheels.client, wheels.server):
        with zipfile.ZipFile(wheel) as archive:
            (licence,) = (name for name in archive.namelist() if name.endswith("licenses/LICENSE"))
            assert archive.read(licence) == (CLONE / "LICENSE").read_bytes()
    notice = zipfile.Path(wheels.server, "torchstore_server/runtime/legal/java.xml/LICENSE")
    assert "General Public License" in notice.read_text()


def test_first_starts_do_not_wait_for_their_caches(newcomer):
    """The last test looks at those, so that they are made while the others run."""
    assert not list(newcomer.caches.glob("*/service.aot"))


def test_the_wheels_sync_two_processes_where_there_is_no_java(installed):
    assert attempt(*NO_JAVA, FIND_JAVA).returncode == 1
    assert_syncs(*NO_JAVA, installed.python, site=installed.site)


def test_the_bundled_runtime_serves_tls_a_disk_files_and_rest(installed, tmp_path):
    authority = Authority(tmp_path / "tls")
    authority.issue()
    trust = ssl.create_default_context(cafile=authority.ca)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    safetensors.torch.save_file({"w": (weight := torch.rand(64, 64))}, tmp_path / "in.safetensors")
    command = *NO_JAVA, installed.command
    options = *authority.options, f"--data-dir={tmp_path}/data", "--disk=64Mi"
    secrets = {"TORCHSTORE_TOKEN": "secret", **NO_CACHES}
    with serving(*command, options=options, **secrets) as store:
        client = {"TORCHSTORE_ADDRESS": store.address, "TORCHSTORE_CA": authority.ca, **secrets}
        output(*command, "import", "in.safetensors", "model", cwd=tmp_path, **client)
        output(*command, "export", "model", "out.safetensors", cwd=tmp_path, **client)
        findings = json.loads(output(*command, "doctor", "--json", **client))["transports"]
        for path in ("/v1/keys", "/v3/api-docs", "/actuator/prometheus"):
            assert rest.get(store, path, token="secret", tls=trust)
    assert_same(safetensors.torch.load_file(tmp_path / "out.safetensors")["w"], weight)
    working = {each["transport"] for each in findings if each["result"] == "works"}
    assert working >= {"shm", "tcp", "grpc"}


def test_the_client_alone_says_what_to_install(folder, wheels):
    environment = Environment(folder / "client alone")
    output(*environment.pip_install, "--no-deps", wheels.client)
    last_line = attempt(*NO_JAVA, environment.python, PROGRAM).stderr.splitlines()[-1]
    assert "Unavailable" in last_line
    assert "has no torchstore-server" in last_line


@pytest.mark.release
def test_a_git_url_installs_into_a_target_folder_and_ignores_java_home(folder, repository, jdk):
    environment, target = Environment(folder / "empty"), folder / "from git"
    urls = (git_url(repository, each) for each in ("client-python", "cli"))
    output(*environment.pip_install, "--no-deps", "--target", target, *urls)
    assert_syncs(environment.python, site=target, PYTHONPATH=target, JAVA_HOME=jdk)


def test_building_the_server_without_a_jdk_asks_for_one(repository):
    pip = sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps"
    ended = attempt(*NO_JAVA, *pip, git_url(repository, "cli"), cwd=repository)
    assert ended.returncode == 1
    assert "no JDK 25 was found" in ended.stderr


@pytest.fixture(scope="module")
def unpacked(folder):
    archive = output(CLONE / "torchstore", "archive", folder).strip()
    output("tar", "--extract", "--file", archive, cwd=folder)
    (folder / "a link").symlink_to("torchstore/bin/torchstore")
    with serving(folder / "a link", TORCHSTORE_JAVA_OPTIONS=ONLY_FROM_CACHE) as store:
        yield store


def test_the_unpacked_distribution_runs_through_a_link_from_its_cache(folder, unpacked):
    assert f"{folder}/torchstore/lib/service.aot" in unpacked.mapped
    assert not [path for path in unpacked.mapped if path.startswith(f"{CLONE}/")]
    report = output(
        "bin/torchstore", "doctor", f"--address={unpacked.address}", cwd=folder / "torchstore"
    )
    assert "works" in report


def test_a_maven_project_uses_the_java_client_without_spring(folder, repository, jdk, unpacked):
    project = shutil.copytree(repository / "examples/java", folder / "a project")
    maven = (
        *(repository / "mvnw", "--batch-mode", f"-Dmaven.repo.local={folder}/maven"),
        f"-Dmaven.repo.local.tail={Path.home()}/.m2/repository",
    )
    client = "-Dmaven.test.skip", "--projects=client-java", "--also-make"
    output(*maven, "install", *client, cwd=repository, JAVA_HOME=jdk)
    output(*maven, "package", cwd=project, JAVA_HOME=jdk)

    jar = project / "target/java-sync.jar"
    printed = output(f"{jdk}/bin/java", "-jar", jar, TORCHSTORE_ADDRESS=unpacked.address)
    assert printed == "step 7: [2.0, 3.0, 6.0, 7.0, 10.0, 11.0, 14.0, 15.0]\n"
    classes = set()
    for library in project.glob("target/lib/*.jar"):
        with zipfile.ZipFile(library) as archive:
            classes.update(archive.namelist())
    assert "io/torchstore/client/TorchStore.class" in classes
    assert not [name for name in classes if "springframework" in name]
    (guava,) = project.glob("target/lib/guava-*.jar")
    assert guava.stem.endswith("-jre")


def test_first_starts_at_one_time_leave_caches_that_later_ones_use(newcomer):
    newcomer.await_makers()
    (made,) = (each.parent for each in newcomer.caches.glob("*/client.aot"))
    assert {each.name for each in newcomer.caches.iterdir()} == {made.name, "old0", "old1", "old2"}
    insisting = *newcomer.user, f"TORCHSTORE_JAVA_OPTIONS={ONLY_FROM_CACHE}", newcomer.command
    with serving(*insisting) as store:
        assert f"{made}/service.aot" in store.mapped
        output(*insisting, "status", f"--address={store.address}")
