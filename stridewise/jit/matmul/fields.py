"""Quantized weights as kernels read them: at their own width, in the one form that serves every number of rows.

A *field* is a weight or a zero point of 4 or 8 bits, made unsigned by adding half its range. Each 32-bit *word* holds 8
or 4 consecutive fields along K of one column, lowest bits first. A panel has NR columns, so it is one stream:

    weights         [panel][K / 8][NR] words
    zero points     [panel][groups / 8][NR] words, unless one number serves all
    scales          [panel][group][NR], in their own float type
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._symbolic import pinned
from ...primitives.dtypes import FLOAT32, INT32, UINT8, DType
from ...primitives.problem import Problem
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..contraction.packing import pack
from ..isa import Isa
from ..schedule import LINE, Address, Expr, Schedule, ceil_div, round_up, whole
from ..views import View, input_view

WORD_BYTES = INT32.itemsize
_PACKED_COLUMNS = 256
"""For each task that packs. That normally runs once, so this was not tuned."""
_AHEAD = 128 * LINE
"""How many bytes ahead to fetch the weights into L2. On Zen 4 that is a tenth faster than into L1."""
_EXPONENT_BITS, _MANTISSA_WIDTH, _EXPONENT_BIAS = 0x7F800000, 23, 127


def panel_of(isa: Isa) -> int:
    """NR. Threads share out whole panels, so wider ones would divide a narrow product unevenly."""
    return min(32, 4 * isa.lanes(FLOAT32))


class Coding(NamedTuple):
    """What kernels are specialised on."""

    bits: int
    signed: bool
    group_size: int
    """Along K. 0 if a scale serves a whole column."""
    scale: DType
    zero_table: bool
    """Whether there are several zero points."""

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    def field(self, element: Value) -> Value:
        """From an int32 whose lowest bits are a weight or a zero point as the caller has it."""
        return (element + (self.signed << self.bits - 1)) & ((1 << self.bits) - 1)


class WeightWords(NamedTuple):
    """A kernel's arguments. The steps lead to the next panel."""

    first_column: Expr
    """The kernel counts its columns from here."""
    fields: Address
    fields_step: int
    scales: Address
    scales_step: int
    zeros: Address
    zeros_step: int


class FieldPanels(NamedTuple):
    coding: Coding
    words: WeightWords

    def at(self, column: Expr) -> list[Any]:
        return list(self.words._replace(first_column=column))


def only_zero(k: Builder, coding: Coding, address: Value) -> Value:
    """The zero point's field as a float, where there is no table of them."""
    return convert(coding.field(convert(k.load(address, UINT8), INT32)), FLOAT32)


class PanelReader:
    """Reads `width` columns of one panel, as long vectors that LLVM splits into registers. `step` counts along K."""

    def __init__(self, k: Builder, coding: Coding, weights: Record, *, column: Value, width: int) -> None:
        self._k, self._coding, self._width, self._panel = k, coding, width, panel_of(k.isa)
        column += weights.first_column
        panel, within = column // self._panel, column % self._panel
        self._fields = weights.fields + panel * weights.fields_step + within * WORD_BYTES
        self._scales = weights.scales + panel * weights.scales_step + within * coding.scale.itemsize
        if coding.zero_table:
            self._zeros = weights.zeros + panel * weights.zeros_step + within * WORD_BYTES
        else:
            self._zeros = only_zero(k, coding, weights.zeros).splat(width)

    def _group(self, step: Value) -> Value:
        return step // self._coding.group_size if self._coding.group_size else self._k.integer(0)

    def scales(self, step: Value) -> Value:
        dtype = self._coding.scale
        address = self._scales + self._group(step) * (self._panel * dtype.itemsize)
        self._k.prefetch(address + _AHEAD // 4, level=2)
        return convert(self._k.load(address, dtype, self._width), FLOAT32)

    def zeros(self, step: Value) -> Value:
        """As floats."""
        if not self._coding.zero_table:
            return self._zeros
        group, bits, per_word = self._group(step), self._coding.bits, self._coding.per_word
        words = self._k.load(self._zeros + group // per_word * (self._panel * WORD_BYTES), INT32, self._width)
        position = (group % per_word * bits).cast("trunc", INT32).splat(self._width)
        return convert((words >> position) & ((1 << bits) - 1), FLOAT32)

    def words(self, step: Value, count: int = 1) -> Iterator[Value]:
        """The addresses of `count` rows of words from `step` on. Prefetches those that come later."""
        row_bytes = self._panel * WORD_BYTES
        first = self._fields + step * (row_bytes // self._coding.per_word)
        for row in range(count):
            for line in range(0, self._width * WORD_BYTES, LINE):
                self._k.prefetch(first + (row * row_bytes + line + _AHEAD), level=2)
            yield first + row * row_bytes

    def float_zeros(self, step: Value, headroom: int = 0) -> dict[int, Value]:
        """For `floats`: what the zero point would become there, by its position in half a word."""
        zeros, positions = self.zeros(step), range(0, 16, self._coding.bits)
        raised = {position: zeros + 2.0 ** (_MANTISSA_WIDTH - position) for position in positions}
        return {position: each * 2.0**-headroom if headroom else each for position, each in raised.items()}

    def floats(self, step: Value, zeros: dict[int, Value], headroom: int = 0) -> Iterator[Value]:
        """Each field of one row of words less its zero point, over 2**headroom.

        A field becomes a float without a shift or a conversion. It is masked where it lies, under an exponent that
        makes its lowest bit worth 1. The float is then a power of two plus the field, and a subtraction is exact.
        """
        (address,) = self.words(step)
        for half in (0, 2):
            # A field must lie within the mantissa. Loading again from two bytes on brings the upper 16 bits there
            # without a shift. With all the exponent's bits set, one mask picks both the field and its exponent.
            words = self._k.load(address + half, INT32, self._width) | _EXPONENT_BITS
            for position, zero in zeros.items():
                exponent = (_EXPONENT_BIAS + _MANTISSA_WIDTH - position - headroom) << _MANTISSA_WIDTH
                yield (words & (exponent | ((1 << self._coding.bits) - 1) << position)).bits_as(FLOAT32) - zero


class PackFieldsArguments(NamedTuple):
    depth: int
    first_column: Expr
    columns: Expr
    source: Address
    depth_step: int
    column_step: int
    target: Address
    panel_step: int


class PackFields(NamedTuple):
    """Packs weights or zero points. Whole panels are written, and the last row of words may be partly real."""

    isa: Isa
    coding: Coding
    halved: int | None
    """The axis along which a byte of the source has two fields: -2 for K, or -1."""
    has_words: bool
    """Whether the source has whole words already, so that they need only be transposed."""
    dense: bool
    """Whether the source's rows are dense."""

    def generate(self) -> str:
        k, coding, lanes, panel = Builder(self.isa), self.coding, self.isa.lanes(INT32), panel_of(self.isa)
        args = k.arguments(PackFieldsArguments)
        stop, rows = args.first_column + args.columns, (args.depth + (coding.per_word - 1)) // coding.per_word
        with k.loop(args.first_column, (stop + (panel - 1)) & -panel, lanes) as column:
            target = args.target + column // panel * args.panel_step + column % panel * WORD_BYTES
            count = (stop - column).at_least(0)
            with k.either(count >= lanes) as branches:
                for branch, some in zip(branches, (None, count)):
                    with branch, k.loop(0, rows) as row:
                        words = self._words(k, args, row=row, column=column, count=some)
                        k.store(target + row * (panel * WORD_BYTES), words)
        return k.finish()

    def _words(self, k: Builder, args: Record, *, row: Value, column: Value, count: Value | None) -> Value:
        coding, lanes = self.coding, self.isa.lanes(INT32)
        if self.has_words:
            start = args.source + row * WORD_BYTES + column * args.column_step
            words = access.gather(k, start, args.column_step, INT32, lanes, count)
            signs = sum([1 << top for top in range(coding.bits - 1, 32, coding.bits)]) - 2**32
            return (words | signs) - (words & signs) if coding.signed else words  # flips them
        packed = k.variable(k.constant(0, INT32, lanes))
        with k.loop(0, (args.depth - row * coding.per_word).at_most(coding.per_word)) as index:
            field = coding.field(
                self._elements(k, args, step=row * coding.per_word + index, column=column, count=count)
            )
            packed.value |= field << (index * coding.bits).cast("trunc", INT32).splat(lanes)
        return packed.value

    def _elements(self, k: Builder, args: Record, *, step: Value, column: Value, count: Value | None) -> Value:
        """A vector of one row of the source, in the lowest bits of each lane."""
        lanes, share = self.isa.lanes(INT32), 2 if self.halved == -1 else 1
        start = args.source + (step // 2 if self.halved == -2 else step) * args.depth_step
        start += column // share * args.column_step
        count = None if count is None else (count + (share - 1)) // share
        if self.dense:
            loaded = access.load(k, start, UINT8, lanes // share, count)
        else:
            loaded = access.gather(k, start, args.column_step, UINT8, lanes // share, count)
        elements = convert(loaded.shuffle([lane // share for lane in range(lanes)]), INT32)
        if self.halved == -2:
            return elements >> (step % 2 * 4).cast("trunc", INT32).splat(lanes)
        return elements >> [0, 4] * (lanes // 2) if self.halved else elements


def _packed_fields(schedule: Schedule, problem: Problem, coding: Coding, *, slot: int, depth: int) -> tuple[Expr, int]:
    """The address, and the step between panels."""
    quantization, rank = problem.quantization[1], len(problem.dst.shape)
    assert quantization is not None
    source, halved = input_view(problem, slot), None if quantization.packed is None else quantization.packed - rank
    columns, panel, (depth_step, column_step) = problem.dst.shape[-1], panel_of(schedule.isa), source.steps[-2:]
    panel_step = ceil_div(depth, coding.per_word) * panel * WORD_BYTES
    has_words = depth_step == 1 and (halved == -2 or coding.bits == 8) and depth % coding.per_word == 0
    plain = coding._replace(group_size=0, scale=FLOAT32, zero_table=False)  # none of which matters here
    kernel = PackFields(schedule.isa, plain, halved=halved, has_words=bool(has_words), dense=bool(column_step == 1))
    layout = "fields", depth, columns, depth_step, column_step, halved, coding.bits, panel
    size = ceil_div(columns, panel) * panel_step + LINE  # the last load of `floats` runs over
    with schedule.deriving(slot if problem.constants[slot] else None, layout, size) as address:
        with schedule.tasks((columns, _PACKED_COLUMNS)) as (part,):
            arguments = PackFieldsArguments(
                depth=depth, first_column=part.start, columns=part.size, source=source.address,
                depth_step=depth_step, column_step=column_step, target=address, panel_step=panel_step,
            )  # fmt: skip
            schedule.call(kernel, arguments)
    return address, panel_step


def _packed_scales(schedule: Schedule, problem: Problem, *, slot: int, groups: int) -> tuple[Expr, int]:
    source, columns, panel = input_view(problem, slot).pick((-2, -1)), problem.dst.shape[-1], panel_of(schedule.isa)
    column_bytes = groups * source.dtype.itemsize
    layout, size = ("scales", groups, columns, source.steps, panel), round_up(columns, panel) * column_bytes
    with schedule.deriving(slot if problem.constants[slot] else None, layout, size) as address:
        packed = View(address, (panel * source.dtype.itemsize, column_bytes), source.dtype)
        with schedule.tasks((columns, _PACKED_COLUMNS)) as (part,):
            block = [whole(groups), part]
            pack(schedule, source.at(block), packed.at(block), depth=[whole(groups)], columns=part, panel=panel)
    return address, panel * column_bytes


def packed_weights(schedule: Schedule, problem: Problem) -> FieldPanels:
    """Adds the stages that pack B with its scales and zero points. For constants they run once."""
    quantization, depth = problem.quantization[1], problem.inputs[0].shape[-1]
    assert quantization is not None and quantization.scale is not None
    zero_point = quantization.zero_point
    coding = Coding(
        bits=quantization.bits,
        signed=problem.inputs[1].dtype.kind == "i",
        group_size=pinned(quantization.group_size or 0),
        scale=problem.inputs[quantization.scale].dtype,
        zero_table=zero_point is not None and any([size != 1 for size in problem.inputs[zero_point].shape]),
    )
    groups = ceil_div(depth, coding.group_size) if coding.group_size else 1
    fields = _packed_fields(schedule, problem, coding, slot=1, depth=depth)
    scales = _packed_scales(schedule, problem, slot=quantization.scale, groups=groups)
    zeros: tuple[Address, int] = [0] if zero_point is None else input_view(problem, zero_point).address, 0
    if zero_point is not None and coding.zero_table:
        zeros = _packed_fields(schedule, problem, coding, slot=zero_point, depth=groups)
    return FieldPanels(coding, WeightWords(0, *fields, *scales, *zeros))
