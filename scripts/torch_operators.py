"""Runs the samples of PyTorch's own operator tests through our backend, and compares with eager mode.

Needs PyTorch and `expecttest`. It checks the rules, so the primitives run on the reference unless `--kernels` is given.
"""

import argparse
import itertools
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from tqdm import tqdm

import stridewise as sw
import stridewise.torch
from stridewise.torch._decompositions import decompositions
from stridewise.torch._rules import RULES

_UNDEFINED = "*empty*", "resize*", "as_strided*"
"""These read memory that nothing has written."""
_NARROW = torch.bfloat16, torch.float16


def _as_function(operator: Any, sample: Any) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """Of the sample's tensors."""
    leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def function(*tensors: torch.Tensor) -> list[Any]:
        given = iter(tensors)
        args, kwargs = tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], structure)
        return list(filter(torch.is_tensor, tree_leaves(operator.op(*args, **kwargs))))

    return function, list(filter(torch.is_tensor, leaves))


def _outcome(function: Callable[..., Any], tensors: list[torch.Tensor]) -> list[Any]:
    """The results and the gradients."""
    torch.manual_seed(0)
    tensors = [each.detach().clone().requires_grad_(each.requires_grad) for each in tensors]
    results = list(function(*tensors))
    outputs, inputs = ([each for each in group if each.requires_grad] for group in (results, tensors))
    weights = [torch.arange(each.numel()).sin().view(each.shape).to(each.dtype) for each in outputs]
    gradients = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True) if outputs else ()
    return [each.detach() for each in (*results, *gradients)]


def _in_float32(function: Callable[..., Any], tensors: list[torch.Tensor], dtype: torch.dtype) -> list[Any]:
    """The outcome with only the ends in `dtype`. Some of PyTorch's kernels round their sums and places to it too."""

    def widened(*given: torch.Tensor) -> list[Any]:
        results = function(*[each.float() if each.dtype == dtype else each for each in given])
        return [each.to(dtype) if each.dtype == torch.float32 else each for each in results]

    return _outcome(widened, tensors)


def _concerns_us(module: Any) -> bool:
    targets = [node.target for node in module.graph.nodes if hasattr(node.target, "overloadpacket")]
    known = [each in RULES or each.overloadpacket in RULES or each in decompositions() for each in targets]
    return any([is_known and not target.is_view for target, is_known in zip(targets, known)])


def _differs(got: Any, wanted: Any, dtype: torch.dtype) -> str:
    tolerance = {torch.float64: 1e-7, torch.bfloat16: 5e-2, torch.float16: 1e-2}.get(dtype, 2e-4)
    try:
        torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return ""


def verdict(operator: Any, sample: Any, dtype: torch.dtype) -> tuple[str, str]:
    function, tensors = _as_function(operator, sample)
    try:
        wanted = _outcome(function, tensors)
        with enable_python_dispatcher():
            module = make_fx(function, tracing_mode="fake", pre_dispatch=False)(*[each.detach() for each in tensors])
    except Exception:
        return "cannot be traced", ""
    if not _concerns_us(module):
        return "left to PyTorch", ""
    try:
        got = _outcome(stridewise.torch.backend(module, tensors), tensors)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    else:
        if not (problem := _differs(got, wanted, dtype)):
            return "agree", ""
        if dtype in _NARROW:  # a result may be ours and its gradient PyTorch's
            triples = zip(got, wanted, _in_float32(function, tensors, dtype), strict=True)
            if not any([_differs(x, narrow, dtype) and _differs(x, wide, dtype) for x, narrow, wide in triples]):
                return "agree with eager mode in float32", ""
    try:  # PyTorch's tracing and decompositions have faults of their own
        theirs = _outcome(torch._dynamo.lookup_backend("aot_eager_decomp_partition")(module, tensors), tensors)
    except Exception:
        return "cannot be traced", ""
    return ("differ in PyTorch's own backend too" if _differs(theirs, wanted, dtype) else "differ"), problem


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="of the operators' names")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "int64", "uint8", "bool"])
    parser.add_argument("--samples", type=int, default=8, help="for each operator and dtype")
    parser.add_argument("--kernels", action="store_true")
    args, tally = parser.parse_args(), Counter[str]()
    warnings.simplefilter("ignore")
    sw.set_config(impls="" if args.kernels else "ref")
    chosen = [each for each in op_db if any(fnmatch(each.name, pattern) for pattern in args.only)]
    chosen = [each for each in chosen if not any(fnmatch(each.name, pattern) for pattern in _UNDEFINED)]
    dtypes = [getattr(torch, name) for name in args.dtypes]
    for operator, dtype in tqdm(list(itertools.product(chosen, dtypes)), leave=False, disable=None):
        if not operator.supports_dtype(dtype, "cpu"):
            continue
        trains = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cpu")
        samples = list(operator.sample_inputs("cpu", dtype, requires_grad=trains and dtype.is_floating_point))
        for sample in random.Random(operator.name).sample(samples, min(len(samples), args.samples)):
            outcome, problem = verdict(operator, sample, dtype)
            tally[outcome] += 1
            if problem:
                tqdm.write(f"{outcome}: {operator.full_name} {dtype} {sample.summary()[:200]}\n    {problem[:300]}")
            if outcome == "left to PyTorch":
                break
    print(", ".join(f"{count:,} {outcome}" for outcome, count in tally.most_common()))
    return int(tally["differ"] > 0)


if __name__ == "__main__":
    sys.exit(main())
