"""One operator for each part of a product space."""

from ..core.arrays import Array
from ..core.spaces import Space
from .base import ArrayOperator


class Diagonal(ArrayOperator):
    """A block-diagonal matrix, as `odl.DiagonalOperator` is."""

    def __init__(self, parts: list[ArrayOperator], domain: Space, range: Space) -> None:
        super().__init__(domain, range)
        self.parts = parts

    def apply(self, x: Array) -> Array:
        pairs = zip(self.parts, self.source.split(x), strict=True)
        return self.target.join([part.apply(piece) for part, piece in pairs])

    def apply_transpose(self, y: Array) -> Array:
        pairs = zip(self.parts, self.target.split(y), strict=True)
        return self.source.join([part.apply_transpose(piece) for part, piece in pairs])
