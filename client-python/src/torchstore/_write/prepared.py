"""What is worked out once for repeated puts of the same tensors."""

import functools
from collections.abc import Sequence

import torch

from torchstore._copy.programs import Programs
from torchstore._plan.casting import Casting
from torchstore._plan.write import WritePlan
from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree
from torchstore._write.checksums import Checksums
from torchstore._write.probes import Probes, small_runs
from torchstore._write.speculation import Speculation


class PreparedPut:
    """Holds addresses, and no tensor."""

    def __init__(self, tree: Tree, holdings: Holdings, casting: Casting) -> None:
        self._made_from = tree.nodes, tree.attachment, holdings.by_name, casting
        self.plan = WritePlan(tree, holdings.by_name, casting)
        self.programs = Programs()
        self.speculation = Speculation(self.plan, self.programs)
        self.small_runs = small_runs(self.plan.held)
        self._probes: tuple[list[int], Probes] | None = None

    @staticmethod
    def after(
        last: "PreparedPut | None", tree: Tree, holdings: Holdings, casting: Casting
    ) -> "PreparedPut":
        """The last one again, if the value has the same names, boxes and addresses."""
        given = tree.nodes, tree.attachment, holdings.by_name, casting
        if last is None or last._made_from != given:
            return PreparedPut(tree, holdings, casting)
        last._made_from = given  # The same objects compare at once.
        return last

    @functools.cached_property
    def checksums(self) -> Checksums:
        return Checksums(self.plan.layout, self.plan.held)

    def probes(self, tensors: Sequence[torch.Tensor], uncounted: Sequence[torch.Tensor]) -> Probes:
        key, known = list(map(torch.Tensor.data_ptr, uncounted)), self._probes
        if known is None or known[0] != key:
            self._probes = known = key, Probes(self.plan.held, tensors, uncounted)
        return known[1]
