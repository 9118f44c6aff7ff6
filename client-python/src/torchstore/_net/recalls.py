"""The page on which a local volume says that it has ended leases. `volume.proto` describes it."""

import mmap
import os

_WORDS_BYTES = 16


class Recalls:
    """With no descriptor, it stands for a holder that never ends a lease unasked."""

    def __init__(self, file: int | None = None) -> None:
        page: bytes | mmap.mmap = bytes(_WORDS_BYTES)
        if file is not None:
            try:
                page = mmap.mmap(file, _WORDS_BYTES, prot=mmap.PROT_READ)
            finally:
                os.close(file)
        self._words = memoryview(page).cast("Q")

    def is_recalled(self, lease: int) -> bool:
        """Whether it has been ended. Its memory is taken a few seconds later."""
        return lease <= self._words[0]

    def is_taken(self, lease: int) -> bool:
        return lease <= self._words[1]
