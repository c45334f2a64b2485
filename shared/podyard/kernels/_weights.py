"""Weights that are made ready once, for many calls."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from podyard.base.shapes import Shape, spell
from podyard.kernels._arrays import Floats, aligned, operand
from podyard.kernels._blocks import pieces, spaced
from podyard.kernels._compile import emitted
from podyard.kernels._ir import Emitter, Int
from podyard.kernels._tile import Ahead, Panels, panel_width


class Form(Hashable, Protocol):
    """The order in which some path wants to read weights."""

    def make(self, weights: Floats) -> Floats: ...


def pack(weights: ArrayLike) -> "Packed":
    """Weights for `matmul` to take as `b`, or `conv2d` as `w`, without rearranging them each time.

    This keeps a copy, so changing `weights` afterwards does not change it.
    """
    return weights if isinstance(weights, Packed) else Packed(weights)


class Packed:
    """Made by `pack`. The best order depends on the call, so each is made when first needed."""

    def __init__(self, weights: ArrayLike) -> None:
        given = operand(weights, "weights")
        self._plain = aligned(given.shape)
        self._plain[...] = given
        self._plain.flags.writeable = False
        self._forms: dict[Form, Floats] = {}

    @property
    def shape(self) -> Shape:
        return self._plain.shape

    @property
    def nbytes(self) -> int:
        """The memory that it holds now."""
        return sum(array.nbytes for array in [self._plain, *self._forms.values()])

    def _in_form(self, form: Form) -> Floats:
        if (found := self._forms.get(form)) is None:
            found = self._forms.setdefault(form, form.make(self._plain))
        return found

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._plain.view(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        """The forms suit this CPU alone, so they stay behind."""
        return pack, (self._plain,)

    def __repr__(self) -> str:
        return f"Packed({spell(self.shape)})"


@dataclass(frozen=True)
class PanelForm:
    """K x N matrices as the tile reads them: each in strips of `panel` columns, `gap` apart.

    The weights are a stack of matrices, or one matrix that is `groups` of them side by side.
    """

    k: int
    n: int
    panel: int
    groups: int = 1

    @property
    def gap(self) -> int:
        return spaced(self.k * self.panel)

    @property
    def matrix_gap(self) -> int:
        return pieces(self.n, self.panel) * self.gap

    def make(self, weights: Floats) -> Floats:
        matrices = weights.reshape(-1, self.k, self.groups, self.n).swapaxes(1, 2)
        form = aligned((*matrices.shape[:2], pieces(self.n, self.panel), self.gap))
        form.fill(0)
        strips = form[..., : self.k * self.panel].reshape(*form.shape[:3], self.k, self.panel)
        for index, left in enumerate(range(0, self.n, self.panel)):
            columns = matrices[..., left : left + self.panel]
            strips[:, :, index, :, : columns.shape[-1]] = columns
        return form


def panel_form(k: int, n: int, groups: int = 1) -> PanelForm | None:
    """None if the matrices are so small or so narrow that it would be largely padding."""
    form = PanelForm(k, n, panel_width(n), groups)
    return form if form.matrix_gap <= 1.5 * k * n else None


@emitted
def next_block(
    emit: Emitter, block: Panels, start: Int, stop: Int, k: Int, width: Int, beyond: Int
) -> Ahead:
    """What is read after rows `start` to `stop` of some panels of a `PanelForm`.

    That is their next rows, or else the next panels if there are as many in the columns `beyond`.
    """
    below = block.at + (stop - start) * block.stride
    beside = block.at - start * block.stride + width // block.width * block.gap
    return Ahead((stop < k).pick(below, (beyond >= width).pick(beside, 0)), block.gap)
