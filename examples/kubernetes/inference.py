"""Loads each new version of the weights, and tells over HTTP what it holds."""

import json
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from policy import make_policy, score

import torchstore as ts


class Answer(BaseHTTPRequestHandler):
    body = b""

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.body)

    def log_message(self, *_: object) -> None:
        """Probes would fill the log."""


def main() -> None:
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    policy = make_policy()
    subscriber = ts.sync.subscriber("policy", policy)
    server = None
    print("Waiting for weights.", flush=True)
    while True:
        try:
            info = subscriber.update(timeout=60)
        except TimeoutError:
            continue
        Answer.body = json.dumps({"step": info.step, "score": score(policy).item()}).encode()
        if not server:
            server = HTTPServer(("", 8000), Answer)
            threading.Thread(target=server.serve_forever, daemon=True).start()


if __name__ == "__main__":
    main()
