"""The client's log, which goes by the name "torchstore"."""

import logging

__all__ = ["init_logging"]


def init_logging() -> None:
    """Shows INFO messages too, on standard error unless the program has set logging up."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("torchstore").setLevel(logging.INFO)
