"""The buffer that every rank has from the start, through which all other calls begin.

pad     for each source   OFFERS | REPLIES | CHUNKS | TAKEN | CALL (two) | READY | DONE
        then              the bell's line | the acks of streams' waits
bytes   for each source   an offer | a reply | a ring of chunks
"""

from torchstore._copy.families import HOST
from torchstore._copy.raw import bytes_at
from torchstore._mesh.link import Link
from torchstore._mesh.mesh import Mesh, Steps
from torchstore._mesh.region import Region
from torchstore._mesh.routes import Mapped, Route, Sent
from torchstore._mesh.signals import WORDS_PER_RANK, Bell, Shared, pad_bytes
from torchstore._mesh.streams import ACK_WORDS, Watch

OFFERS, REPLIES, CHUNKS, TAKEN, CALL, _, READY, DONE = range(WORDS_PER_RANK)
TEXT_BYTES = 8 << 10
CHUNK_BYTES = 512 << 10
RING_CHUNKS = 4
OFFER_AT, REPLY_AT, RING_AT = 0, TEXT_BYTES, 2 * TEXT_BYTES
SOURCE_BYTES = RING_AT + RING_CHUNKS * CHUNK_BYTES
_ID = 0


class Mailbox:
    """Only the pages that are used take memory."""

    def __init__(self, name: str, rank: int, links: list[Link]) -> None:
        size = len(links)
        self._sizes = pad_bytes(size, WORDS_PER_RANK + ACK_WORDS), size * SOURCE_BYTES
        self._bell_word = size * WORDS_PER_RANK
        self.shared = Shared.make(*self._sizes)
        self.words = self.shared.words
        self.bytes = bytes_at(self.shared.data.address, self._sizes[1], HOST, self.shared.data)
        self.mesh = mesh = Mesh(name, rank, links, Bell(self.shared, self._bell_word))
        self.watch = Watch(mesh, self.shared, self._bell_word + WORDS_PER_RANK)
        self.own_word, self.own_at = rank * WORDS_PER_RANK, rank * SOURCE_BYTES
        """Where this rank writes, in a peer's."""
        self.chunks_sent, self.chunks_taken = [0] * size, [0] * size
        """By peer, those after the first of each send, whichever way they went."""
        self.local: dict[int, tuple[Shared, Bell]] = {}
        self.by_tcp: list[Route] = [Sent(mesh, link, _ID) for link in links]
        self.quickest = list(self.by_tcp)
        mesh.targets[_ID] = Region(self.shared, mesh.bell, self.bytes)
        mesh.when_ended.append(self._let_go)
        mesh.start()

    def open(self) -> Steps[None]:
        heard = yield from self.mesh.exchange("mailbox", None, self.shared.file)
        self.shared.close_file()
        for rank, (_, files) in enumerate(heard):
            if files or rank == self.mesh.rank:
                shared = Shared.of_peer(files[0], *self._sizes) if files else self.shared
                self.local[rank] = shared, Bell(shared, self._bell_word)
                self.quickest[rank] = Mapped(*self.local[rank], shared.data.address)

    def _let_go(self) -> None:
        self.watch.settle()
        self.quickest = self.by_tcp
        self.local = {}
        self.shared.data.discard()
