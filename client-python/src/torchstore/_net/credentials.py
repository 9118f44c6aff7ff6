"""How this client reaches a store: the token that it shows, and with TLS whom it trusts."""

import functools
import os
import re
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from torchstore._errors import InvalidInput
from torchstore._net.local_token import LocalToken

_TOKEN_BYTES = 4096
_REREAD_SECONDS = 1.0


def _checked(token: object, what: str) -> str:
    """No message quotes a token."""
    text = token.strip() if isinstance(token, str) else "\0"
    if not (text.isascii() and text.isprintable() and len(text) <= _TOKEN_BYTES):
        raise InvalidInput(f"{what} must be at most 4,096 printable ASCII characters")
    return text


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InvalidInput(f"cannot read {path} ({error.strerror})") from None
    except ValueError as error:
        raise InvalidInput(f"cannot read {path} ({error})") from None


@dataclass
class _TokenFile:
    """Its first token. While it is being rewritten, the last good one stays in force."""

    path: Path

    def __post_init__(self) -> None:
        self._token, self._read_at = self._read(), time.monotonic()

    def _read(self) -> str:
        for number, line in enumerate(map(str.strip, _text_of(self.path).split("\n")), 1):
            if re.fullmatch(rf"(?!#)[!-~]{{1,{_TOKEN_BYTES}}}", line):
                return line
            if line and not line.startswith("#"):
                raise InvalidInput(
                    f"line {number} of {self.path} is neither a comment, which starts with #, nor "
                    "a token: at most 4,096 printable ASCII characters with no space, saved as "
                    "UTF-8"
                )
        raise InvalidInput(f"there is no token in {self.path}")

    def token(self) -> str:
        if time.monotonic() - self._read_at > _REREAD_SECONDS:
            with suppress(InvalidInput):
                self._token = self._read()
            self._read_at = time.monotonic()
        return self._token


@functools.lru_cache(maxsize=256)
def trusting(certificates: str, check_host: bool = True) -> ssl.SSLContext:
    """Takes PEM, or nothing for the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = check_host
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As gRPC and Java do.
    if certificates:
        context.load_verify_locations(cadata=certificates)
    else:
        context.load_default_certs()
    return context


@dataclass(frozen=True)
class Credentials:
    source: str | _TokenFile | LocalToken | None = field(default="", repr=False)
    """None to show each service the token that it made for itself, which `at` finds."""
    ca: str | None = None
    """None without TLS, and empty to trust the system's certificates."""

    @staticmethod
    def of(token: object, ca: str | os.PathLike[str] | None, asks_for_tls: bool) -> "Credentials":
        """What is not given comes from the environment."""
        source: str | _TokenFile | None = _checked(token or _variable("TOKEN"), "the token") or None
        if not source and (file := _variable("TOKEN_FILE")):
            source = _TokenFile(Path(file).absolute())
        if not ca and "-----BEGIN" in (text := _variable("CA")):
            ca = "TORCHSTORE_CA"
        elif ca := ca or _variable("CA"):
            text = _text_of(Path(ca))
        else:
            return Credentials(source, "" if asks_for_tls else None)
        # Bundles have names in any script between their certificates.
        certificates = text.encode("ascii", "ignore").decode() or " "
        try:
            trusting(certificates)
        except ssl.SSLError:
            raise InvalidInput(f"cannot read PEM certificates from {ca}") from None
        return Credentials(source, certificates)

    def at(self, address: str) -> "Credentials":
        """For the service with that gRPC address, on any of its ports and its socket."""
        if self.source is None:
            return Credentials(LocalToken(address), self.ca)
        return self

    @property
    def token(self) -> str:
        source = self.source or ""
        return source if isinstance(source, str) else source.token()

    def are_for(self, socket_path: str) -> bool:
        """Whether it may be shown the token. A stranger's store could name any beside any port."""
        is_found = isinstance(self.source, LocalToken)
        return not is_found or LocalToken(socket_path).token() == self.token

    def are_renewed(self, since: float) -> bool:
        """After a refusal: whether the service has a token that was not known at that time."""
        return isinstance(self.source, LocalToken) and self.source.has_changed(since)

    def metadata(self) -> tuple[tuple[str, str], ...]:
        token = self.token
        return (("authorization", f"Bearer {token}"),) if token else ()

    def channel(self, address: str, options: Sequence[tuple[str, int | str]]) -> grpc.Channel:
        if isinstance(self.source, LocalToken) and self.source.address != address:
            address, options = self.source.address, [*options, ("grpc.default_authority", address)]
        if self.ca is None:
            return grpc.insecure_channel(address, options)
        roots = grpc.ssl_channel_credentials(self.ca.encode() or None)
        return grpc.secure_channel(address, roots, options)


def _variable(name: str) -> str:
    return os.environ.get(f"TORCHSTORE_{name}", "").strip()
