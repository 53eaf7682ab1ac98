"""LSTM, GRU and RNN: their meaning, their checks, and the ways in which threads share them."""

import itertools
from unittest import mock

import numpy as np
import pytest
from battery import bits_of, finely_cut
from helpers import DTYPES, reals, results_everywhere

import stridewise as sw
from stridewise.definitions.rnn import CELLS
from stridewise.jit.recurrent import sharing
from stridewise.verbose.reading.rebuild import signature_of
from stridewise.verbose.reading.records import record_of


def layer(gates, features, size, directions=1):
    """Weights and biases of the sizes that PyTorch starts with."""
    shapes = [(directions, gates * size, *depth) for depth in ((features,), (size,), (), ())]
    return [np.tanh(reals(shape, seed=seed)) / np.float32(size**0.5) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(("name", "options"), [("LSTM", {}), ("GRU", {}), ("RNN", {"nonlinearity": "relu"})])
def test_they_do_what_pytorchs_layers_do(name, options):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    function, sequences = getattr(sw, name.lower()), torch.nn.utils.rnn
    x, lengths, starts = torch.randn(3, 6, 5), torch.tensor([4, 6, 1]), torch.randn(1 + (name == "LSTM"), 2, 3, 7)

    def assert_close(ours, theirs):
        np.testing.assert_allclose(ours[0], theirs[0], atol=2e-6, strict=True)
        np.testing.assert_allclose(np.stack(ours[1]), torch.stack([*theirs[1]]), atol=2e-6, strict=True)

    with torch.no_grad():
        one = getattr(torch.nn, name)(5, 7, **options)
        assert_close(function(x, *one.all_weights[0], **options), one(x))
        assert_close(function(x[0], *one.all_weights[0], **options), one(x[0]))
        both = getattr(torch.nn, name)(5, 7, batch_first=True, bidirectional=True, **options)
        packed = sequences.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, finals = both(packed, (*starts,) if name == "LSTM" else starts[0])
        x[0, 4:] = torch.nan  # what follows an item's end has no effect
        ours = function(
            x, *map(torch.stack, zip(*both.all_weights)), **dict(zip(("h0", "c0"), starts)), lengths=lengths,
            direction="bidirectional", batch_first=True, **options,
        )  # fmt: skip
        assert_close(ours, (sequences.pad_packed_sequence(output, batch_first=True)[0], finals))


@pytest.mark.parametrize(("cell", "batch"), [("lstm", 1), ("gru", 5), ("reset_first_gru", 1)])
def test_every_way_of_sharing_gives_the_same_bits(cell, batch):
    x, weights = reals((101 // batch, batch, 9)), map(sw.constant, layer(CELLS[cell].gates, 9, 150, directions=2))
    tensors, found = (x, *weights, np.arange(batch) + len(x) - batch), set()
    for way in sharing.Way:
        with finely_cut(), mock.patch.object(sharing, "_fastest", return_value=way), sw.config(num_threads=5):
            result = sw.recurrence(*tensors, cell=cell, direction="bidirectional")
        found.add(bits_of(result))
    with sw.config(num_threads=1):
        assert found == {bits_of(sw.recurrence(*tensors, cell=cell, direction="bidirectional"))}


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_verification_is_still_tight_after_many_steps(cell):
    x, weights = reals((60, 1, 4)), [3 * each for each in layer(CELLS[cell].gates, 4, 32)]
    right = sw.recurrence(x, *weights, cell=cell)
    with sw.register("rnn", "mine:stored", lambda **_: right.copy()), sw.config(verify=True):
        sw.recurrence(x, *weights, cell=cell)
        for place in (58, len(right) - 1):
            right[place, 0, 0, 3] += 3e-4
            with pytest.raises(sw.VerificationError, match=rf"worst element \({place}, 0, 0, 3\)"):
                sw.recurrence(x, *weights, cell=cell)
            right[place, 0, 0, 3] -= 3e-4


def test_verification_lets_a_fused_multiply_add_avoid_an_overflow():
    w_ih, c0 = np.float32([[2e19], [1], [2e19], [1]]), np.float32([[-2e38]])
    with sw.config(verify=True):
        states = sw.recurrence(np.ones((1, 1, 1), "f"), w_ih, 0 * w_ih, c0=c0, activations="relu+relu+tanh")
    assert states[-1].item() in (pytest.approx(2e38), np.inf)


def test_a_sequence_in_pieces_gives_the_same_bits():
    x, weights, pieces, (h, c) = reals((9, 2, 5)), [*map(sw.constant, layer(4, 5, 20))], [], (None, None)
    for start, stop in itertools.pairwise([0, 0, 4, 4, 5, 9]):
        output, (h, c) = sw.lstm(x[start:stop], *weights, h0=h, c0=c)
        pieces.append(output)
    output, finals = sw.lstm(x, *weights)
    assert bits_of(np.concatenate(pieces)) == bits_of(output) and bits_of(np.stack((h, c))) == bits_of(np.stack(finals))


def test_nan_stays_in_its_item():
    x = reals((4, 3, 5))
    x[2, 1, 0] = np.nan
    for _, states in results_everywhere(sw.recurrence, x, *layer(4, 5, 20)):
        expected = np.zeros(states.shape, bool)
        expected[2:, :, 1] = True
        assert np.array_equal(np.isnan(states), expected)


def test_working_memory_does_not_grow_with_the_steps():
    weights = [*map(sw.constant, layer(4, 64, 64))]
    plans = [sw.explain(sw.recurrence, sw.MemoryDesc((steps, 4, 64), "f4"), *weights).plan for steps in (960, 960_000)]
    assert plans[0].splitlines()[0] == plans[1].splitlines()[0]


@pytest.mark.parametrize("target", ["rnn", "recurrence"])
def test_a_users_implementation_gets_a_models_gates_in_pytorchs_order(target):
    graph, x, (w, r, *biases), calls = sw.Graph(), reals((3, 2, 5)), layer(4, 5, 6), []
    inputs = graph.input(0, "float32", x.shape), w, r, np.hstack(biases), None, None, None, reals((1, 18))
    model = graph.compile(graph.op("LSTM", *inputs, hidden_size=6))
    expected = model(x)

    def run(op=None, **keywords):
        calls.append(op)
        return sw.recurrence(**keywords)

    with sw.register(target, "mine:again", run):
        np.testing.assert_allclose(model(x), expected, atol=1e-6)
    assert calls == ["recurrence" if target == "rnn" else None]


def test_a_compiled_function_keeps_them_in_its_one_call():
    constants, plain = [*map(sw.constant, layer(4, 5, 20))], layer(1, 20, 20)

    def model(x, start):
        output, (h, c) = sw.lstm(np.tanh(x), *constants, batch_first=True)
        return sw.rnn(output[0], *plain, h0=start)[1] + h[0] * c[0]

    compiled = sw.compile(model)
    for steps in (4, 9):
        arguments = reals((2, steps, 5)), reals((1, 20))
        np.testing.assert_allclose(compiled(*arguments), model(*arguments), atol=1e-6, strict=True)
    assert "NumPy" not in str(compiled.explain(*arguments))


def test_they_take_a_graphs_values():
    graph, x, weights = sw.Graph(), reals((2, 4, 5)), layer(4, 5, 20, directions=2)
    options = {"direction": "bidirectional", "batch_first": True}
    output, finals = sw.lstm(graph.input(0, "float32", ["batch", "steps", 5]), *weights, **options)
    expected, expected_finals = sw.lstm(x, *weights, **options)
    for got, wanted in zip(graph.compile([output, *finals])(x), [expected, *expected_finals]):
        np.testing.assert_allclose(got, wanted, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "changes", "cause"),
    [
        (sw.gru, {}, r"w_ih has shape \(1, 8, 3\), but needs \(1, 6, 3\)"),
        (sw.lstm, {"direction": "bidirectional"}, r"needs \(2, 8, 3\)"),
        (sw.lstm, {"h0": np.ones((4, 2))}, r"h0 has shape \(4, 2\), but needs \(1, 2\)"),
        (sw.lstm, {"lengths": np.array([5])}, "lengths must be from 0 to the 4 steps"),
        (sw.lstm, {"lengths": np.array([1.5])}, "lengths must be an integer"),
        (sw.lstm, {"x": np.ones(3), "batch_first": True}, "must have rank 3"),
        (sw.rnn, {"nonlinearity": "gelu"}, "unknown nonlinearity"),
        (sw.recurrence, {"activations": "tanh"}, "takes 3 activations, not 1"),
        (sw.recurrence, {"activations": "elu:x+tanh+tanh"}, "elu takes up to 1 finite numbers"),
        (sw.recurrence, {"cell": "rnn", "c0": np.ones((1, 2))}, "takes no c0"),
    ],
)
def test_errors_name_the_cause(function, changes, cause):
    with pytest.raises(sw.Error, match=cause):
        function(**dict(zip(("w_ih", "w_hh"), layer(4, 3, 2)), x=reals((4, 1, 3))) | changes)


def test_the_schema_has_the_types_and_ranks_that_are_taken():
    shapes = {"x": (1, 1, 1), "w_ih": (4, 1), "w_hh": (4, 1), "b_ih": (4,), "b_hh": (4,), "lengths": (1,)}
    given = {name: sw.MemoryDesc(shape, "int32") for name, shape in shapes.items()}
    given |= dict.fromkeys(["h0", "c0"], sw.MemoryDesc((1, 1), "int32")) | {"peepholes": sw.MemoryDesc((3,), "int32")}
    for tensor, dtype, added in itertools.product(
        sw.schema()["operators"]["recurrence"]["tensors"][:-1], DTYPES, range(3)
    ):
        shape = (1,) * added + given[tensor["name"]].shape
        call = given | {tensor["name"]: sw.MemoryDesc(shape, dtype)}
        if dtype in tensor["dtypes"] and tensor["ranks"]["min"] <= len(shape) <= tensor["ranks"]["max"]:
            assert sw.explain(sw.recurrence, **call).chosen
        else:
            with pytest.raises(sw.Error, match=tensor["name"]):
                sw.explain(sw.recurrence, **call)


def test_a_line_of_onednns_is_read():
    line = (
        "onednn_verbose,v1,primitive,exec,cpu,rnn,brgemm:avx512_core,forward_inference,src_layer:f32::blocked:bac::f0 "
        "src_iter:f32::blocked:abcd::f0 wei_layer:f32:a:blocked:abdEc32e::f0 wei_iter:f32:a:blocked:abdEc32e::f0 "
        "bias:f32::blocked:abcd::f0 dst_layer:f32::blocked:abc::f0 dst_iter:f32::blocked:abcd::f0,attr-scratchpad:user,"
        "alg:vanilla_lstm direction:unidirectional_right2left activation:undef flags:,l1t5mb3sic32slc10dhc32dic32,0.1"
    )
    signature = signature_of(record_of(line))
    assert signature.attributes == ("lstm", "reverse", None, None)
    assert [(each.desc.shape, each.constant) for each in signature.operands] == [
        ((5, 3, 10), False), ((1, 128, 10), True), ((1, 128, 32), True), ((1, 128), False), *[((1, 3, 32), False)] * 2,
    ]  # fmt: skip
    assert signature.operands[0].desc.strides == (10, 50, 1)
