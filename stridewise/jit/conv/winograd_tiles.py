"""How both forms of Winograd cut an image into tiles of m x m outputs."""

from collections.abc import Sequence

from ..schedule import Block, Expr, ceil_div, scaled
from ..views import View
from ..windows.axis import Axis
from .geometry import Conv
from .winograd_kernels import TransformArguments


def count_tiles(conv: Conv, m: int) -> list[int]:
    """Along the batch, the height and the width."""
    return [ceil_div(axis.outputs, scale) for axis, scale in zip(conv.axes, (1, m, m))]


def pixels_in(tiles: Block, scale: int, axis: Axis) -> Block:
    """The outputs in a block of tiles, of which the image's last may be partly outside it."""
    block = scaled(tiles, scale)
    return block._replace(size=block.size - tiles.last * (-axis.outputs % scale))


def without_groups(image: View) -> View:
    return image.pick((0, 1, 2, 4))


def transform_arguments(
    box: Sequence[Block], *, channels: Expr, pixels: View, points: View, flags: Expr = 0
) -> TransformArguments:
    images, rows, columns = box
    return TransformArguments(
        images=images.size, rows=rows.size, columns=columns.size, channels=channels,
        pixels=pixels.address, image_step=pixels.steps[0], row_step=pixels.steps[1], pixel_step=pixels.steps[2],
        points=points.address, point_step=points.steps[0], tile_step=points.steps[1], flags=flags,
    )  # fmt: skip
