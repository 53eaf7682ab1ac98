"""PyTorch's tensors as inputs and as `out`. The last tests use a stand-in, and so run without PyTorch."""

import importlib
import operator
import pickle
import sys
import types
import warnings

import numpy as np
import pytest
from helpers import BFLOAT16, assert_same, f32, integers

import stridewise as sw
from stridewise.primitives.tensors import view_of


@pytest.fixture(scope="module")
def torch(request):
    load = importlib.import_module if request.config.getoption("--require-pytorch") else pytest.importorskip
    return load("torch")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_go_in_and_serve_as_out(torch, dtype):
    a, b = (torch.from_numpy(integers(shape)).to(getattr(torch, dtype)) for shape in [(9, 20), (33, 20)])
    memory = torch.zeros(9, 66, dtype=a.dtype)
    out = memory[:, 1::2]
    prepared = sw.prepare(sw.matmul, a, b.T, out=out)
    for call in (sw.matmul, sw.matmul, prepared, prepared):
        memory.zero_()
        assert call(a, b.T, out=out) is out
        assert torch.equal(out, a @ b.T)
        assert not memory[:, ::2].any()
    assert_same(sw.matmul(a, sw.constant(b.T)), out.float().numpy().astype(dtype))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float16", "float64", "complex64"])
def test_no_layout_is_copied(torch, dtype):
    x = torch.ones(2, 3, 4, 6, dtype=getattr(torch, dtype))
    for each in (x, x.to(memory_format=torch.channels_last), x[1, :, 1:, ::2], x[0, 0].expand(5, 4, 6), x[1, 2, 3, 4]):
        assert sw.MemoryDesc.of(each) == sw.MemoryDesc(each.shape, dtype, each.stride())
        assert view_of(each, "x").ctypes.data == each.data_ptr()


def test_pending_negation_and_conjugation_are_read_but_not_written(torch):
    z = torch.tensor([1 + 2j, 3 - 4j])
    for lazy, values in [
        (z.conj(), [1 - 2j, 3 + 4j]),
        (z.conj().imag, [-2, 4]),
        (z.real.bfloat16()._neg_view(), [-1, -3]),
    ]:
        assert lazy.is_conj() or lazy.is_neg()
        assert sw.add(lazy, 0).tolist() == values
        with pytest.raises(sw.Error, match="out is a lazy tensor"):
            sw.add(lazy, 1, out=lazy)
    assert z.tolist() == [1 + 2j, 3 - 4j]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gradients_are_never_dropped_silently(torch, dtype):
    weight = torch.nn.Parameter(torch.ones(3, dtype=getattr(torch, dtype)))
    with pytest.raises(TypeError, match=r"^b requires gradients.*detach"):
        sw.add(1, weight)
    with pytest.raises(TypeError, match=r"^out requires gradients"):
        sw.add(weight.detach(), 1, out=weight)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert sw.add(weight, 1, out=torch.empty_like(weight)).tolist() == [2, 2, 2]


def test_autograd_learns_that_out_has_changed(torch):
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    sw.add(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda torch, x: x.to("meta"), "device meta"),
        (lambda torch, x: x.to_sparse(), "sparse_coo"),
        (lambda torch, x: x.to_sparse_csr(), "sparse_csr"),
        (lambda torch, x: x.to(torch.float8_e4m3fn), "float8"),
        (lambda torch, x: torch.masked.masked_tensor(x, x > 0), "cannot be read"),
    ],
    ids=["meta", "coo", "csr", "float8", "masked"],
)
def test_tensors_that_are_not_plain_cpu_memory(torch, make, words):
    with warnings.catch_warnings(action="ignore"):  # about prototypes
        odd = make(torch, torch.ones(2, 2))
        with pytest.raises(sw.Error, match=f"^b .*{words}"):
            sw.add(1, odd)
        with pytest.raises(sw.Error, match=f"^out .*{words}"):
            sw.add(np.ones((2, 2)), 1, out=odd)


def test_an_expanded_out_is_refused(torch):
    with pytest.raises(sw.Error, match="overlaps itself"):
        sw.add(torch.ones(2, 3), 1, out=torch.ones(3).expand(2, 3))


def test_a_pickle_holds_a_post_ops_tensor_as_an_array(torch):
    x = f32([1, 2])
    stored = pickle.dumps(sw.prepare(sw.add, x, x, post_ops=[sw.post.add(torch.tensor([10.0, 20.0]))]))
    assert b"torch" not in stored
    assert_same(pickle.loads(stored)(x, x), f32([12, 24]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_work_that_a_trace_would_miss_is_refused(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    def writing(x):
        return sw.add(np.ones(3, np.float32), 1, out=torch.zeros_like(x))

    def reading(x):
        return torch.from_numpy(sw.add(x, x))

    x = torch.ones(3)
    for function in (writing, reading):
        assert function(x).tolist() == function(x).tolist() == [2, 2, 2]
        with pytest.raises(sw.Error, match="is being traced"):
            torch.jit.trace(function, x)
        with pytest.raises(sw.Error, match="is being traced"):
            make_fx(function)(x)
        with pytest.raises(sw.Error):
            torch.vmap(function)(x[None])
        with pytest.raises(sw.Error, match="functionalize"):
            torch.func.functionalize(function)(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_tangent_is_never_dropped_silently(torch):
    x, forward = torch.ones(3), torch.autograd.forward_ad
    with forward.dual_level(), torch.no_grad():
        assert sw.add(x, x, out=x.clone()).tolist() == [2, 2, 2]
        for arguments in ({"b": forward.make_dual(x, x)}, {"b": x, "out": forward.make_dual(x, x)}):
            with pytest.raises(sw.Error, match="tangent"):
                sw.add(x, **arguments)
    with pytest.raises(sw.Error):
        torch.func.jvp(lambda x: torch.from_numpy(sw.add(x, x)), (x,), (x,))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "bool", "complex64"])
def test_pytorchs_dtypes_name_ours(torch, name):
    dtype = getattr(torch, name)
    assert sw.reorder(f32([1]), dtype=dtype).dtype.name == sw.MemoryDesc((1,), dtype).dtype.name == name
    with pytest.raises(sw.Error, match="dtype"):
        sw.reorder(f32([1]), dtype=torch.qint8)


def test_bfloat16_from_pytorchs_dlpack(torch):
    x = torch.tensor([[1.5, -2], [3, 4]], dtype=torch.bfloat16).T
    only = types.SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    assert sw.add(only, only, out=only) is only
    assert x.tolist() == [[3, 6], [-4, 8]]


@pytest.mark.parametrize("version", ["this", "without const_data_ptr"])
@pytest.mark.filterwarnings("ignore::UserWarning")  # about prototypes
def test_a_shortcut_takes_each_tensor_as_the_first_call_would(torch, version, monkeypatch):
    if version != "this":
        monkeypatch.setattr(torch.Tensor, "const_data_ptr", property(operator.attrgetter("absent")), raising=False)
    x = torch.tensor([[1 + 2j, 3], [4, 5j]])
    refused = [
        x.to("meta"),
        x.to_sparse(),
        x.to_sparse_csr(),
        x.clone().requires_grad_(),
        torch._to_functional_tensor(x),
    ]
    refused += [torch.nested.nested_tensor(list(x)), torch.nn.Parameter(x), torch.masked.masked_tensor(x.real, x != 3)]
    for call in (sw.add, sw.prepare(sw.add, x, x), lambda a, b, out=None: sw.add(a, b, out=out, post_ops=[])):
        for each in (x, x, x.conj(), x._neg_view(), x * 2, torch._efficientzerotensor(2, 2, dtype=x.dtype)):
            assert call(x, each).tolist() == call(x, each, out=x.clone()).tolist() == (x + each).tolist()
        for odd in refused:
            with pytest.raises(sw.Error, match=r"^b "):
                call(x, odd)
        for odd in (*refused, x.conj(), x._neg_view()):
            with pytest.raises(sw.Error, match=r"^out "):
                call(x, x, out=odd)


def test_a_shortcut_counts_its_change_and_spares_a_lazy_clone(torch):
    x = torch.ones(3)
    for _ in range(3):
        out = torch._lazy_clone(twin := torch.zeros(3))
        assert sw.negative(x, out=out) is out
        assert (out.tolist(), twin.tolist()) == ([-1] * 3, [0] * 3)
        assert out._version > 0


def test_a_tensor_is_read_anew_when_its_memory_or_layout_changes(torch):
    x = torch.arange(4.0).reshape(2, 2)
    for change in (x.t_, x.t_, x.t_, lambda: x.set_(x + 1), lambda: x.unsqueeze_(0), lambda: x.mul_(2)):
        change()
        assert sw.negative(x).tolist() == sw.negative(x).tolist() == (-x).tolist()


class StandIn:
    """As much of a tensor as the library uses."""

    is_cpu, is_nested, layout, requires_grad, negated = True, False, "strided", False, False
    tangent = None

    def __init__(self, array, **changes):
        vars(self).update(changes, array=array, dtype=array.dtype.type)

    def view(self, dtype):
        return StandIn(self.array.view(dtype))

    def numpy(self, force):
        assert self.array.dtype != BFLOAT16
        return -self.array if self.negated else self.array

    def resolve_neg(self):
        return self

    def data_ptr(self):
        return self.array.ctypes.data

    def is_inference(self):
        return True


@pytest.fixture
def stand_in(monkeypatch):
    names = {"strided": "strided", "bfloat16": BFLOAT16.type, "int16": np.int16, "is_grad_enabled": lambda: True}
    names["_is_functional_tensor"] = lambda tensor: False
    names["jit"] = types.SimpleNamespace(is_tracing=lambda: False)
    names["autograd"] = types.SimpleNamespace(forward_ad=types.SimpleNamespace(unpack_dual=lambda tensor: tensor))
    monkeypatch.setitem(sys.modules, "torch.fx.experimental.proxy_tensor", None)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=StandIn, **names))
    return StandIn


def test_a_repeated_call_is_checked_like_the_first(stand_in):
    x, out = stand_in(f32([1, 2])), stand_in(f32([0, 0]))
    for call in (sw.add, sw.prepare(sw.add, x, x)):
        for _ in range(2):
            assert call(x, x, out=out) is out
            assert_same(call(x, out), f32([3, 6]))
        with pytest.raises(TypeError, match=r"^b requires gradients"):
            call(x, stand_in(x.array, requires_grad=True), out=out)


def test_bfloat16_needs_ml_dtypes(stand_in, monkeypatch):
    x = stand_in(np.array([1, 2], BFLOAT16))
    assert sw.prepare(sw.add, x, x)(x, x, out=x) is x
    assert x.array.tolist() == [2, 4]
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(sw.Error, match=r"^a is bfloat16.*ml_dtypes"):
        sw.add(x, x)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"is_cpu": False, "device": "cuda:0"}, "device cuda:0"),
        ({"is_nested": True}, "nested"),
        ({"layout": "sparse"}, "to_dense"),
        ({"requires_grad": True}, "gradients"),
        ({"tangent": 1}, "tangent"),
        ({"negated": True}, "lazy"),
    ],
)
def test_refusals_write_nothing(stand_in, changes, words):
    out = stand_in(f32([7]), **changes)
    with pytest.raises(TypeError, match=words):
        sw.add(f32([1]), 1, out=out)
    assert out.array == 7
