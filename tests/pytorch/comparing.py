"""Runs a function or a module in eager PyTorch and under our backend, and compares the two."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import stridewise.torch

TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""Relative to a tensor's largest finite element."""


def randn(*shape, dtype=torch.float32, grad=False):
    generator = torch.Generator().manual_seed(hash(shape) % 2**31)
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_(grad)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=stridewise.torch.backend, **{"fullgraph": True} | options)


def assert_alike(ours, theirs, tolerance=None):
    for got, wanted in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        if isinstance(wanted, torch.Tensor) and wanted.dtype in TOLERANCES and wanted.numel():
            largest = wanted.detach().nan_to_num(0, 0, 0).abs().max().item()
            bound = (tolerance or TOLERANCES[wanted.dtype]) * max(largest, 1e-3)
            torch.testing.assert_close(got, wanted, rtol=0, atol=bound, equal_nan=True)
        else:
            torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def left_to_pytorch(report):
    """The operators' names, such as "sort"."""
    steps = [step for partition in report.partitions for step in partition.steps]
    return {step.op.split(".")[step.op.startswith("aten.")] for step in steps if step.impl == "pytorch"}


def _outcome(function, arguments, parameters):
    """The results, and the gradients of a weighted sum of them."""
    torch.manual_seed(0)
    results = function(*arguments)
    outputs = [each for each in tree_leaves(results) if getattr(each, "requires_grad", False)]
    inputs = [each for each in (*tree_leaves(arguments), *parameters) if getattr(each, "requires_grad", False)]
    weights = [randn(*each.shape, dtype=each.dtype) for each in outputs]
    return results, torch.autograd.grad(outputs, inputs, weights, allow_unused=True) if outputs else ()


def check(function, *arguments, left=(), tolerance=None, **options):
    """Compares results, gradients and a module's buffers. `left` names all the operators that PyTorch may run."""
    is_module, outcomes = isinstance(function, torch.nn.Module), []
    twin = copy.deepcopy(function) if is_module else function

    def run(each, module):
        outcome = _outcome(each, arguments, module.parameters() if is_module else ())
        outcomes.append((outcome, list(module.buffers()) if is_module else []))

    run(twin, twin)
    report = stridewise.torch.profile(run, compiled(function, **options), function)
    assert_alike(outcomes[1], outcomes[0], tolerance)
    assert left_to_pytorch(report) == set(left), [(x.steps[0].op, x.reason) for x in report.partitions if x.reason]
    return report
