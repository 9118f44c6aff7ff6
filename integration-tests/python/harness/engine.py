"""vLLM's own server as a child process, with the flags of the manual's recipe."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import torch

from harness import CLONE, PROGRAMS, TESTS, models, recipes
from harness.checks import eventually

ON_CPU = {"PYTHONPATH": f"{CLONE}/testbed:{TESTS}", "OMP_NUM_THREADS": "1"}
SMALL = "--enforce-eager", "--dtype=float32", "--kv-cache-memory-bytes=8M", "--block-size=32"
# Longer than a block of the prefix cache.
PROMPT = models.TOKENS * 5


def recipe_flags():
    words = shlex.split(recipes.recipe("vllm", "sh").replace("\\\n", ""), comments=True)
    return words[words.index("serve") + 2 :]


class Engine:
    def __init__(self, folder, *flags, **environment):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url, self.log, self.fault = (
            f"http://127.0.0.1:{port}",
            folder / "log",
            folder / "fault",
        )
        place = "--host=127.0.0.1", f"--port={port}", "--served-model-name=base"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    PROGRAMS / "faulty_vllm.py",
                    "serve",
                    folder,
                    *SMALL,
                    *place,
                    *flags,
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | ON_CPU | {"FAULT": str(self.fault)} | environment,
                start_new_session=True,
            )

    def await_ready(self):
        def answers():
            assert self.process.poll() is None, self.log.read_text()[-6000:]
            with contextlib.suppress(OSError):
                return self.ask("/health")

        eventually(answers, seconds=280)
        return self

    def ask(self, path, body=None, timeout=60):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            reply = urllib.request.urlopen(request, timeout=timeout)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            text = reply.read()
        return reply.status, json.loads(text) if text.startswith(b"{") else text.decode()

    def status(self):
        return self.ask("/torchstore")[1]

    def complete(self, name="base", timeout=60, **options):
        body = {"model": name, "prompt": PROMPT, "max_tokens": 3, "temperature": 0, "logprobs": 0}
        extras = {"return_token_ids": True, "return_weight_versions": True, "ignore_eos": True}
        status, reply = self.ask("/v1/completions", body | extras | options, timeout)
        assert status == 200, reply
        return reply["choices"][0]

    def assert_computes(self, model, name="base"):
        """By tokens that it generates, since asking for the prompt's would bypass its cache."""
        choice = self.complete(name)
        expected = models.logprobs(model, PROMPT + choice["token_ids"])[-3:]
        actual = torch.tensor(choice["logprobs"]["token_logprobs"])
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
