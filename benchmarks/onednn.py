"""oneDNN as a peer, through the C API of version 3.

Each function prepares one primitive and returns a `Prepared` whose `run` only executes it.
Weights are reordered once into the layout that oneDNN prefers, as its users do.
"""

import ctypes as c
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .peers import onednn_library

DTYPES = {"bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
BINARY = {"add": 131056, "multiply": 131057}
SRC, SRC1, DST, WEIGHTS, BIAS = 1, 2, 17, 33, 41
TAG_ANY, CPU, INFERENCE, CONV_AUTO, RELU, QUERY_WEIGHTS, QUERY_IMPL = 1, 1, 96, 3, 32, 131, 8

lib = c.CDLL(str(onednn_library()))
lib.dnnl_primitive_desc_query_md.restype = c.c_void_p


class Prepared(NamedTuple):
    run: Callable[[], object]
    impl: str
    arrays: object
    """Whose memory the primitive uses."""


class ExecArg(c.Structure):
    _fields_ = (("arg", c.c_int), ("memory", c.c_void_p))


def call(name: str, *args: object) -> None:
    if status := getattr(lib, "dnnl_" + name)(*args):
        raise RuntimeError(f"dnnl_{name} returned status {status}")


def create(name: str, *args: object) -> c.c_void_p:
    handle = c.c_void_p()
    call(name, c.byref(handle), *args)
    return handle


engine = create("engine_create", CPU, c.c_size_t(0))
stream = create("stream_create", engine, 1)


def dims(values: Sequence[int]) -> c.Array:
    return (c.c_int64 * 12)(*values)


def desc(x: np.ndarray) -> c.c_void_p:
    strides = dims([s // x.itemsize for s in x.strides])
    return create("memory_desc_create_with_strides", x.ndim, dims(x.shape), DTYPES[x.dtype.name], strides)


def any_desc(x: np.ndarray) -> c.c_void_p:
    return create("memory_desc_create_with_tag", x.ndim, dims(x.shape), DTYPES[x.dtype.name], TAG_ANY)


def memory(x: np.ndarray) -> c.c_void_p:
    return create("memory_create", desc(x), engine, c.c_void_p(x.ctypes.data))


def prepare(pd: c.c_void_p, args: dict[int, c.c_void_p], *keep: object) -> Prepared:
    primitive, impl = create("primitive_create", pd), c.c_char_p()
    call("primitive_desc_query", pd, QUERY_IMPL, 0, c.byref(impl))
    packed = (ExecArg * len(args))(*(ExecArg(k, v) for k, v in args.items()))
    execute, count = lib.dnnl_primitive_execute, len(args)
    return Prepared(lambda: execute(primitive, stream, count, packed), (impl.value or b"").decode(), keep)


def reordered(pd: c.c_void_p, w: np.ndarray) -> c.c_void_p:
    md = c.c_void_p(lib.dnnl_primitive_desc_query_md(pd, QUERY_WEIGHTS, 0))
    target = create("memory_create", md, engine, c.c_void_p(-1))
    reorder = create("reorder_primitive_desc_create", desc(w), engine, md, engine, None)
    prepare(reorder, {SRC: memory(w), DST: target}).run()
    return target


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray, *, constant_b: bool) -> Prepared:
    b_desc = any_desc(b) if constant_b else desc(b)
    pd = create("matmul_primitive_desc_create", engine, desc(a), b_desc, None, desc(out), None)
    weights = reordered(pd, b) if constant_b else memory(b)
    return prepare(pd, {SRC: memory(a), WEIGHTS: weights, DST: memory(out)}, a, b, out)


def binary(op: str, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> Prepared:
    pd = create("binary_primitive_desc_create", engine, BINARY[op], desc(a), desc(b), desc(out), None)
    return prepare(pd, {SRC: memory(a), SRC1: memory(b), DST: memory(out)}, a, b, out)


def conv_bias_relu(
    x: np.ndarray, w: np.ndarray, bias: np.ndarray, out: np.ndarray, *, stride: int, padding: int, groups: int
) -> Prepared:
    if groups > 1:
        w = w.reshape(groups, -1, *w.shape[1:])
    post_ops, attr = create("post_ops_create"), create("primitive_attr_create")
    call("post_ops_append_eltwise", post_ops, RELU, c.c_float(0), c.c_float(0))
    call("primitive_attr_set_post_ops", attr, post_ops)
    pad = dims([padding] * 2)
    pd = create(
        "convolution_forward_primitive_desc_create",
        *(engine, INFERENCE, CONV_AUTO, desc(x), any_desc(w), desc(bias), desc(out)),
        *(dims([stride] * 2), dims([0, 0]), pad, pad, attr),
    )
    args = {SRC: memory(x), WEIGHTS: reordered(pd, w), BIAS: memory(bias), DST: memory(out)}
    return prepare(pd, args, x, bias, out)
