"""Sends through a ring of chunks in the receiver's mailbox. The first goes with the offer."""

from torchstore._mesh.backend import Backend, Epilogue, Transfer
from torchstore._mesh.mailbox import CHUNK_BYTES, CHUNKS, RING_AT, RING_CHUNKS, SOURCE_BYTES, TAKEN
from torchstore._mesh.mesh import Steps
from torchstore._mesh.routes import copy
from torchstore._mesh.signals import WORDS_PER_RANK
from torchstore._mesh.tensors import flat_bytes, write_back


class RingBackend(Backend):
    def _put(self, transfer: Transfer, chunk: int, value: int) -> None:
        box, tensor, start = self._box, transfer.tensor, chunk * CHUNK_BYTES
        nbytes = min(CHUNK_BYTES, tensor.nbytes - start)
        if tensor.is_cuda:
            tensor, start = flat_bytes(tensor)[start : start + nbytes].cpu(), 0
        at = box.own_at + RING_AT + chunk % RING_CHUNKS * CHUNK_BYTES
        address, word = tensor.data_ptr() + start, box.own_word + CHUNKS
        self.route_of_offers(transfer.link).put(address, nbytes, at, word, value, transfer.timeout)

    def _take(self, transfer: Transfer, chunk: int) -> None:
        box, tensor, start = self._box, transfer.tensor, chunk * CHUNK_BYTES
        nbytes = min(CHUNK_BYTES, tensor.nbytes - start)
        at = transfer.link.rank * SOURCE_BYTES + RING_AT + chunk % RING_CHUNKS * CHUNK_BYTES
        if tensor.is_cuda:
            write_back(flat_bytes(tensor)[start : start + nbytes], box.bytes[at : at + nbytes])
        else:
            copy(tensor.data_ptr() + start, box.shared.data.address + at, nbytes)
        # The end of the group empties the ring.
        box.mesh.check()

    def offer(self, transfer: Transfer) -> str:
        self._put(transfer, 0, self._box.chunks_sent[transfer.link.rank])
        return ""

    def accept(self, transfer: Transfer, details: str, epilogue: Epilogue) -> None:
        self._take(transfer, 0)

    def send(self, transfer: Transfer, epilogue: Epilogue) -> Steps[None]:
        peer, words = transfer.link.rank, self._box.words
        taken = peer * WORDS_PER_RANK + TAKEN
        for chunk in range(1, -(-transfer.tensor.nbytes // CHUNK_BYTES)):
            while words[taken] <= self._box.chunks_sent[peer] - RING_CHUNKS:
                yield transfer.link.alone
            self._box.chunks_sent[peer] += 1
            self._put(transfer, chunk, self._box.chunks_sent[peer])
        while words[taken] < self._box.chunks_sent[peer]:
            yield transfer.link.alone

    def receive(self, transfer: Transfer) -> Steps[None]:
        box, peer = self._box, transfer.link.rank
        for chunk in range(1, -(-transfer.tensor.nbytes // CHUNK_BYTES)):
            box.chunks_taken[peer] += 1
            while box.words[peer * WORDS_PER_RANK + CHUNKS] < box.chunks_taken[peer]:
                yield transfer.link.alone
            self._take(transfer, chunk)
            box.quickest[peer].put(
                0, 0, 0, box.own_word + TAKEN, box.chunks_taken[peer], transfer.timeout
            )
