"""What is worked out once for repeated puts of the same tensors."""

import functools
import math
from collections.abc import Sequence

import torch

from torchstore._copy.families import HOST
from torchstore._lru import Lru
from torchstore._plan.casting import Casting
from torchstore._plan.write import WritePlan
from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree
from torchstore._write.checksums import Checksums
from torchstore._write.filling import Filling
from torchstore._write.probes import Probes, small_runs
from torchstore._write.speculation import Speculation


class PreparedPut:
    """Holds addresses, and no tensor."""

    def __init__(self, tree: Tree, holdings: Holdings, casting: Casting) -> None:
        self._made_from = tree.nodes, tree.attachment, holdings.by_name, casting
        self.plan = WritePlan(tree, holdings.by_name, casting)
        self.casting = casting
        self.parts: list[PreparedPut] = []
        """What it is sent as, once it has been found too large for one volume."""
        self.quantizes = bool(casting.quantize)
        self.last_volume = ""
        """Where the next piece should go too, since only its holder can make a delta against it."""
        self.filling = Filling(self.plan)
        self.speculation = Speculation(self.plan, self.filling.goes_straight)
        self.small_runs = small_runs(self.plan.held)
        self._probes: Lru[Probes] = Lru(2)

    @staticmethod
    def after(
        last: "PreparedPut | None", tree: Tree, holdings: Holdings, casting: Casting
    ) -> "PreparedPut":
        """The last one again, if the value has the same names, boxes and addresses."""
        given = tree.nodes, tree.attachment, holdings.by_name, casting
        if last is None or last._made_from != given:
            made = PreparedPut(tree, holdings, casting)
            made.last_volume = last.last_volume if last else ""
            return made
        last._made_from = given  # The same objects compare at once.
        return last

    @functools.cached_property
    def nbytes(self) -> int:
        """Of its tensors as they are stored, if no other rank has any of its boxes."""
        matrices = sum(math.prod(each.sizes) for each, _ in self.plan.matrices(()))
        return self.plan.copies(())[0].nbytes + matrices

    @functools.cached_property
    def gpus(self) -> set[int]:
        geometries = {geometry for geometry, _ in self.plan.held.values()}
        return {part.device for each in geometries for part in each.parts} - {HOST}

    @functools.cached_property
    def checksums(self) -> Checksums:
        return Checksums(self.plan.layout, self.plan.held)

    def probes(self, tensors: Sequence[torch.Tensor], uncounted: Sequence[torch.Tensor]) -> Probes:
        key = tuple(map(torch.Tensor.data_ptr, uncounted))
        return self._probes.make(key, lambda: Probes(self.plan.held, tensors, uncounted))
