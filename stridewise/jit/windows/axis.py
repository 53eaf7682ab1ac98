"""How a window moves along one axis of an image."""

from typing import NamedTuple


class Axis(NamedTuple):
    """One axis of the pixels. The batch is one too, with a kernel of 1."""

    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    """The padding in front."""
    padding_mode: str = "zeros"

    @property
    def reach(self) -> int:
        """The inputs from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """The positions from the first window's first tap to the last one's last."""
        return (self.outputs - 1) * self.stride + self.reach

    @property
    def padded(self) -> bool:
        """Whether any window leaves the image."""
        return self.before > 0 or self.span - self.before > self.inputs
