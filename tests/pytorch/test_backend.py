"""What a compiled model does besides its arithmetic: changing weights, sizes and inputs, and calls to PyTorch."""

import gc
import importlib.metadata
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from comparing import assert_alike, check, compiled, left_to_pytorch, randn
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import stridewise as sw
import stridewise.torch
from stridewise.torch._partition import FxPartition


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 5)).eval()


def steps_of(function, *arguments):
    return [step for each in stridewise.torch.profile(function, *arguments).partitions for step in each.steps]


def has_constant_weights(model, x):
    """Only then is the batch norm folded into the convolution."""
    return not any("batch_norm" in step.op for step in steps_of(model, x))


def test_the_entry_point_is_the_backend():
    (point,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="stridewise")
    assert point.load() is stridewise.torch.backend


def test_the_plain_import_leaves_pytorch_alone():
    subprocess.run([sys.executable, "-c", "import stridewise, sys; assert 'torch' not in sys.modules"], check=True)


def test_inductors_options_are_refused():
    with pytest.raises(Exception, match="takes no mode"):
        compiled(torch.relu, mode="max-autotune")(randn(3))


@torch.no_grad()
def test_constant_weights_can_be_turned_off():
    assert not has_constant_weights(compiled(small_network(), options={"constant_weights": False}), randn(2, 3, 5, 5))


def fused_step(model):
    for each in model.parameters():
        each.grad = torch.ones_like(each)
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


CHANGES = [
    fused_step,
    lambda model: model.load_state_dict({name: each * 2 for name, each in model.state_dict().items()}),
    lambda model: model[0].weight.data[3, 1, 2].fill_(5),
    lambda model: model[1].running_mean.add_(1),
    lambda model: setattr(model[4].weight, "data", randn(5, 72)),
    lambda model: setattr(model[0], "weight", nn.Parameter(randn(8, 3, 3, 3))),
]


@torch.no_grad()
def test_every_change_to_a_weight_is_seen():
    model, x = small_network(), randn(2, 3, 5, 5)
    ours = compiled(model)
    assert has_constant_weights(ours, x)
    for change in CHANGES:
        change(model)
        for _ in range(4):
            assert_alike(ours(x), model(x))
        assert has_constant_weights(ours, x)


@torch.no_grad()
def test_weights_that_keep_changing_are_not_planned_again():
    model, x = small_network(), randn(2, 3, 5, 5)
    ours = compiled(model)
    for turn in range(6):
        model[0].weight.mul_(0.9)
        (partition,) = stridewise.torch.profile(ours, x).partitions
        assert turn < 2 or (not partition.planning and "just changed" in partition.note)


@torch.no_grad()
def test_a_weight_that_numpy_can_write_to_is_no_constant():
    model, x, values = small_network(), randn(2, 3, 5, 5), np.ones((5, 72), np.float32)
    model[4].weight, view = nn.Parameter(torch.from_numpy(values)), model[0].weight.detach().numpy()
    ours = compiled(model)
    assert "2 weights are inputs" in stridewise.torch.profile(ours, x).partitions[0].note
    values[0], view[0] = 3, 4
    assert_alike(ours(x), model(x))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no page table to read")
@torch.no_grad()
def test_weights_in_a_mapped_file_are_constants_until_written_to(tmp_path):
    model, x = small_network(), randn(2, 3, 5, 5)
    torch.save(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    ours = compiled(model)
    assert has_constant_weights(ours, x)
    model[0].weight.data[0] += 1
    for _ in range(5):
        assert_alike(ours(x), model(x))


@torch.no_grad()
def test_two_graphs_both_see_a_change_to_their_weights():
    model, x = small_network(), randn(2, 3, 5, 5)
    first = compiled(lambda x: model(x) + 1)
    second = torch.compile(lambda x: model(x) * 2, backend=stridewise.torch.backend)
    first(x), second(x)
    model[0].weight.data.neg_()
    assert_alike((first(x), second(x)), (model(x) + 1, model(x) * 2))


@torch.no_grad()
def test_modules_of_one_class_keep_their_own_weights_and_free_them():
    models, x = [small_network(), small_network()], randn(2, 3, 5, 5)
    models[1][4].weight.neg_()
    run = compiled(lambda model, x: model(x))
    for _ in range(5):
        assert_alike([run(each, x) for each in models], [each(x) for each in models])
    assert has_constant_weights(lambda x: run(models[1], x), x)
    storage = weakref.ref(models.pop()[4].weight.untyped_storage())
    gc.collect()
    assert storage() is None


@torch.no_grad()
def test_new_sizes_need_no_new_plan(monkeypatch):
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))
    ours = compiled(model, dynamic=True)
    ours(randn(2, 5, 8))
    monkeypatch.delattr(FxPartition, "_plan")
    for shape in [(3, 7), (9, 2), (4, 11)]:
        assert_alike(ours(x := randn(*shape, 8)), model(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_any_strides_go_in_and_eagers_come_out(dynamic):
    def function(a, b, c, w):
        return a * b + c, functional.conv2d(a, w).relu(), (a + 1).transpose(1, 2)

    arguments = randn(2, 5, 7, 4).permute(0, 3, 1, 2), randn(2, 4, 9, 14)[:, :, 1:6, ::2], randn(7).expand(5, 7)
    arguments += (randn(6, 4, 3, 3),)
    ours, theirs = compiled(function, dynamic=dynamic)(*arguments), function(*arguments)
    assert_alike(ours, theirs)
    assert [each.stride() for each in ours] == [each.stride() for each in theirs]


def test_outputs_share_memory_just_where_eagers_do():
    def function(x):
        y = x + 1
        return y, y[1:].t(), x.view(-1), x.clone(), x + 1

    x = randn(3, 4)
    y, part, flat, copy, again = compiled(function)(x)
    addresses = [each.untyped_storage().data_ptr() for each in (x, flat, y, part, copy, again)]
    assert list(map(addresses.index, addresses)) == [0, 0, 2, 2, 4, 5]


def test_changes_to_inputs_are_made():
    def function(cache, x):
        cache[1:3] += x
        return cache.sum(0)

    ours, theirs = randn(5, 4), randn(5, 4)
    assert_alike((compiled(function)(ours, randn(4)), ours), (function(theirs, randn(4)), theirs))


def test_a_buffer_that_changes_after_it_is_read_gives_its_old_values_to_the_backward_pass():
    class Queue(nn.Module):
        def __init__(self):
            super().__init__()
            self.queue = nn.Buffer(randn(5, 4))

        def forward(self, x):
            scores = x @ self.queue.T.clone() + (x * (self.queue[0] * 2)).sum()
            self.queue[:3] = x.detach()
            return scores

    check(Queue(), randn(3, 4, grad=True))


def test_a_backward_pass_changes_an_input_only_after_reading_it():
    class Consuming(torch.autograd.Function):
        @staticmethod
        def forward(context, x, state):
            context.save_for_backward(state)
            return x * 2

        @staticmethod
        def backward(context, grad):
            (state,) = context.saved_tensors
            result = (grad + 1).sort().values * state
            state.zero_()
            return result, None

    x, state = randn(4, grad=True), torch.full((4,), 3.0)
    compiled(lambda x, state: Consuming.apply(x, state))(x, state).sum().backward()
    assert x.grad.tolist() == [6] * 4 and not state.any()


def test_gradients_that_are_not_in_memory():
    ours, x = compiled(lambda x: x.exp()), randn(4, grad=True)
    assert_alike(torch.autograd.grad(ours(x).sgn().sum(), x), [torch.zeros(4)])
    assert_alike(torch.autograd.grad(ours(x), x, torch._neg_view(torch.ones(4))), [-x.exp()])


def test_a_freed_storage_is_an_error():
    ours, x = compiled(lambda x: x.exp()), randn(4)
    ours(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="has no memory"):
        ours(x)


def test_an_operator_that_belies_its_fake_is_named():
    halved = torch.library.custom_op(
        "tests::halved", lambda x: x[:2] + 0, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    halved.register_fake(torch.empty_like)
    with pytest.raises(ValueError, match=r"fake implementation did, among halved \(2,\)"):
        compiled(lambda x: halved(x) * 2)(randn(4))


def test_a_cache_is_filled_in_place_unless_its_old_values_are_read():
    def step(keys, values, other, place, row):
        before = other.exp()
        keys[:, place] = row
        return before, keys * values.index_copy_(1, place, row) + other.index_copy_(1, place, row)

    ours, theirs = [[randn(2, 5, 3) + each for each in range(3)] for _ in range(2)]
    news, results = (torch.tensor([3]), randn(2, 1, 3)), []
    report = stridewise.torch.profile(lambda: results.extend(compiled(step)(*ours, *news)))
    assert_alike([results, ours], [step(*theirs, *news), theirs])
    assert left_to_pytorch(report) == {"index_put_", "index_copy_", "index_copy"}


def test_dropout_draws_eagers_masks_and_splits_nothing():
    model = nn.Sequential(nn.Linear(9, 20), nn.Dropout(0.3), nn.Tanh(), nn.Linear(20, 6), nn.Dropout(0.5))
    report = check(model, randn(7, 9, grad=True), left=["bernoulli"])
    assert [each.reason for each in report.partitions].count("") == 2


def test_dropout_draws_eagers_masks_in_any_layout():
    def dropped(x):
        views = x.permute(1, 2, 0), x.transpose(0, 1)[:, 1:], x[:1].expand(3, 4, 5), x[0, 0, 0]
        return [torch.nn.functional.dropout(each, 0.5) for each in views]

    check(dropped, randn(3, 4, 5, grad=True), left=["bernoulli"])


def test_a_checkpoint_draws_its_masks_again_and_leaves_running_statistics_alone():
    block = torch.nn.Sequential(torch.nn.BatchNorm1d(6), torch.nn.Dropout(0.3), torch.nn.Linear(6, 5))
    x = randn(8, 6, grad=True)
    check(lambda x: checkpoint(block, x, use_reentrant=False), x, left=["run_and_save_rng_state", "run_with_rng_state"])


def test_what_we_lack_runs_in_pytorch_and_is_named(capsys):
    def function(x):
        spectrum = torch.fft.rfft(x.exp()).abs()
        return spectrum.sort().values * 2, x.cos()

    with sw.config(verbose="profile_exec"):
        report = stridewise.torch.profile(compiled(function), randn(3, 8))
    assert "left to PyTorch, as stridewise lacks it" in str(report)
    assert left_to_pytorch(report) == {"_fft_r2c", "abs", "sort"}
    assert "torch_aten.sort.default,pytorch" in capsys.readouterr().out
    assert_alike(compiled(function)(randn(3, 8)), function(randn(3, 8)))


def test_sizes_that_depend_on_data():
    def function(x):
        kept = x[x.sum(1) > 0]
        return (kept * 2).sum(0) / (kept.shape[0] + 1), kept.exp()

    ours = compiled(function)
    for x in randn(9, 4), -randn(9, 4), -randn(9, 4).abs(), randn(9, 4).abs() * (torch.arange(9)[:, None] == 2):
        assert_alike(ours(x), function(x))


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_index_error(index):
    with pytest.raises(IndexError):
        compiled(nn.Embedding(4, 3))(torch.tensor([0, index]))


@torch.no_grad()
def test_settings_apply_as_elsewhere():
    ours, x = compiled(nn.Linear(256, 256)), randn(256, 256)
    assert steps_of(ours, x)[0].impl.startswith("jit:")
    with sw.config(impls="ref"):
        assert [each.impl for each in steps_of(ours, x)] == ["ref:any"]
    with sw.register("matmul", "mine:wrong", lambda a, b, bias: a @ b), sw.config(verify=True):
        with pytest.raises(sw.VerificationError):
            ours(x)


def test_threads_can_share_a_model():
    model, inputs = small_network(), [randn(2, 3, 5, 5) + each for each in range(24)]
    ours = torch.no_grad()(compiled(model))
    ours(inputs[0])
    with ThreadPoolExecutor(4) as pool, torch.no_grad():
        assert_alike(list(pool.map(ours, inputs)), list(map(model, inputs)))


def test_autocast():
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4))
    with torch.autocast("cpu"):
        check(model, randn(6, 16, grad=True), tolerance=0.03)


def test_a_plain_call_within_compiled_code():
    def function(x):
        return torch.from_numpy(sw.softmax(x * 2, axis=0)) + 1

    assert_alike(compiled(function, fullgraph=False)(x := randn(5, 3)), (x * 2).softmax(0) + 1)
