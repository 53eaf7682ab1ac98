"""A complex convolution as a real one, for an algorithm that takes only those.

    split the inputs into planes of real and of imaginary parts, in shared memory, and the weights too
    the real convolution
    join its planes, and run the epilogue

| Inputs | Weights | The parts of the inputs become | Those of the outputs come from |
|---|---|---|---|
| Complex | Real | Two images | The two images |
| Real | Complex | | Two filters: Re w, and Im w |
| Complex | Complex | Two channels | Two filters: (Re w, -Im w), and (Im w, Re w) |
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...primitives import memory
from ...primitives.dtypes import part_type
from ...primitives.memory import MemoryDesc
from ...primitives.problem import Problem, Step
from ..contraction.factors import Factors, plain_factors
from ..elementwise.plan import write_elementwise
from ..schedule import Schedule
from ..views import View, copy_to, input_view, shared_view, with_operand


def _doubled_axis(problem: Problem) -> int:
    """Of the real inputs and outputs: that of the channels if the weights are complex, and else the batch."""
    return int(problem.inputs[1].dtype.kind == "c")


def real_problem(problem: Problem) -> Problem:
    """The sizes and layouts of the real convolution, without its steps. A real problem is its own."""
    if problem.accumulator.kind != "c":
        return problem
    (x, w), dtype, axis = problem.inputs[:2], part_type(problem.accumulator), _doubled_axis(problem)

    def doubled(desc: MemoryDesc, *axes: int) -> MemoryDesc:
        return memory.dense(tuple([size * (1 + (dim in axes)) for dim, size in enumerate(desc.shape)]), dtype)

    if axis:
        w = doubled(w, 0, 1) if x.dtype.kind == "c" else doubled(w, 0)
    return problem._replace(
        inputs=(doubled(x, axis) if x.dtype.kind == "c" else x, w),
        constants=(False, problem.constants[1] and not axis),
        dst=doubled(problem.dst, axis),
        accumulator=dtype,
        steps=(),
    )


def _part(z: View, index: int) -> View:
    dtype = part_type(z.dtype)
    return View(z.address + index * dtype.itemsize, z.steps, dtype)


def _every_second(view: View, axis: int, first: int) -> View:
    steps = tuple([step * (1 + (dim == axis)) for dim, step in enumerate(view.steps)])
    return View(view.address + first * view.steps[axis], steps, view.dtype)


def _split(schedule: Schedule, shape: Sequence[int], z: View, *, target: View, axis: int) -> None:
    for index in range(2):
        write_elementwise(schedule, shape, _part(z, index), copy_to(_every_second(target, axis, index)))


def _split_weights(schedule: Schedule, problem: Problem, target: View) -> None:
    shape, w = problem.inputs[1].shape, input_view(problem, 1)
    if problem.inputs[0].dtype.kind != "c":
        return _split(schedule, shape, w, target=target, axis=0)
    _split(schedule, shape, w, target=_every_second(target, 1, 0), axis=0)
    for_real, for_imaginary = [copy_to(_every_second(_every_second(target, 1, 1), 0, index)) for index in range(2)]
    write_elementwise(schedule, shape, _part(w, 1), for_real.after([Step("negative", target.dtype)]))
    write_elementwise(schedule, shape, _part(w, 0), for_imaginary)


@contextmanager
def real_factors(schedule: Schedule, problem: Problem) -> Iterator[Factors]:
    """Those of `real_problem`. The stages that the caller adds come between the splitting and the joining."""
    factors, real, dtype = plain_factors(problem), real_problem(problem), problem.accumulator
    if real is problem:
        yield factors
        return
    x, w, axis = factors.a, factors.b, _doubled_axis(problem)
    if x.dtype.kind == "c":
        x = shared_view(schedule, real.inputs[0].shape, real.accumulator)
        _split(schedule, problem.inputs[0].shape, factors.a, target=x, axis=axis)
    if w.dtype.kind == "c":
        w = shared_view(schedule, real.inputs[1].shape, real.accumulator)
        _split_weights(schedule, problem, w)
    planes = shared_view(schedule, real.dst.shape, real.accumulator)
    yield plain_factors(real)._replace(a=x, b=w, epilogue=copy_to(planes))
    joining = with_operand("add_scaled", dtype)._replace(parameters=(1j,))
    epilogue = factors.epilogue.after([joining], [_every_second(planes, axis, 1)])
    write_elementwise(schedule, problem.dst.shape, _every_second(planes, axis, 0), epilogue)
