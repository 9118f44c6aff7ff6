"""Checks that a framework has what an integration uses, since private hooks come and go."""

import importlib.metadata
import pkgutil

from torchstore._errors import Unsupported


def require(package: str, tested: str, *hooks: str) -> None:
    """Each hook is `module:attribute`. `tested` is the release that the tests run."""
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise Unsupported(f"this integration needs {package}, which is not installed") from None
    missing = []
    for hook in hooks:
        try:
            pkgutil.resolve_name(hook)
        except (ImportError, AttributeError) as error:
            missing.append(f"{hook} ({error})")
    if missing:
        raise Unsupported(
            f"{package} {version} lacks {', '.join(missing)}. TorchStore is tested with {tested}."
        )
