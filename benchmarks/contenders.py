"""How each library runs a case at its best: prepared beforehand, into a given array, where it can be."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .cases import Case
from .problems import IN_NUMPY, Array

_UFUNCS = ("add", "multiply", "matmul")


class Job(NamedTuple):
    run: Callable[[], Any]
    """Returns the result, unless that is in `out`."""
    impl: str = ""
    out: Array | None = None


def stridewise(case: Case, args: list[Any], out: Array) -> Job:
    import stridewise

    sw: Any = stridewise
    op, options = case.op, dict(case.options)
    if op == "int4":
        op, args, options = "matmul", [args[0], sw.Quantized(*args[1:], axis=0, bits=4, **options)], {}
    if op == "conv":
        options["post_ops"] = [sw.post.relu()]
    if case.constant:
        args[1:] = map(sw.constant, args[1:])
    if case.out_dtype:
        options["out_dtype"] = case.out_dtype
    function, arguments = getattr(sw, op), ["mean", *args] if op == "reduce" else args
    if case.eager:
        return Job(partial(function, *arguments, **options), sw.explain(function, *arguments, **options).chosen)
    primitive = sw.prepare(function, *arguments, out=out, **options)
    return Job(lambda: primitive(*args, out=out), primitive.impl, out)


def float32(case: Case, args: list[Array], out: Array) -> Job:
    """The peer of int4 weights: stridewise itself, with the same weights in float32."""
    row, values, scales = args
    weights = (values.reshape(len(scales), -1, values.shape[1]) * scales[:, None]).reshape(values.shape)
    return stridewise(Case(case.name, "matmul", case.shapes, constant=True), [row, weights], out)


def numpy(case: Case, args: list[Array], out: Array) -> Job | None:
    if case.out_dtype or (case.op == "gelu" and not case.options):  # it has no widening matmul, and no erf
        return None
    function = IN_NUMPY[case.op]
    if case.op in _UFUNCS and not case.eager:
        return Job(lambda: function(*args, out=out), out=out)
    return Job(partial(function, *args, **case.options))


def torch(case: Case, arrays: list[Array], out: Array) -> Job | None:
    import torch as t

    if case.out_dtype:
        return None
    args, target, options, f = list(map(t.from_numpy, arrays)), t.from_numpy(out), case.options, t.nn.functional
    if case.op in _UFUNCS:
        function = getattr(t, case.op)
        return Job(partial(function, *args) if case.eager else lambda: function(*args, out=target))
    if case.op == "conv" and case.orders:
        args[1] = args[1].contiguous(memory_format=t.channels_last)
    x = args[0]
    calls = {
        "conv": lambda: f.conv2d(*args, **options).relu_(),
        "gelu": lambda: f.gelu(x, out=target, **options),
        "softmax": lambda: t.softmax(x, -1, out=target),
        "layer_norm": lambda: f.layer_norm(x, x.shape[-1:], *args[1:]),
        "max_pool": lambda: f.max_pool2d(x, *options.values()),
        "avg_pool": lambda: f.avg_pool2d(x, *options.values()),
        "reduce": lambda: t.mean(x, options["axis"], out=target),
        "reorder": lambda: target.copy_(x),
        "attention": lambda: f.scaled_dot_product_attention(*args, is_causal=options.get("causal", False)),
    }
    return Job(calls[case.op])


def onednn(case: Case, args: list[Array], out: Array) -> Job | None:
    from . import onednn as dnnl

    if case.eager or case.op not in (*_UFUNCS, "conv"):
        return None
    try:
        if case.op == "conv":
            prepared = dnnl.conv_bias_relu(args[0], args[1], args[2], out, **case.options)
        else:
            a, b = (np.expand_dims(x, tuple(range(out.ndim - x.ndim))) for x in args)
            matmul = case.op == "matmul"
            prepared = dnnl.matmul(a, b, out, constant_b=case.constant) if matmul else dnnl.binary(case.op, a, b, out)
    except (KeyError, RuntimeError):  # a dtype or a layout that it lacks
        return None
    return None if prepared.impl.startswith("ref") else Job(prepared.run, prepared.impl, out)
