"""Classical machine learning and text: values worked out by hand, refusals and limits.

tests/differential compares the same operators with ONNX Runtime.
"""

import pickle
import tracemalloc

import numpy as np
import pytest
from differential.classical import on_maps, single
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from sketches import Sketch

import stridewise as sw
from stridewise.graph.lowering.ml import trees
from stridewise.onnx import InferenceSession

STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
REGRESSOR = STUMP | {
    "n_targets": 1,
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


def f32(numbers):
    return np.array(numbers, np.float32)


def strings(texts):
    return np.array(texts, object)


def opened(trial):
    return InferenceSession(trial.model.SerializeToString(), fallback=False)


def run(op, *inputs, **attributes):
    trial = single(op, *inputs, **attributes)
    results = opened(trial).run(None, trial.feeds[0])
    return results if len(results) > 1 else results[0]


def test_max_normalizes_by_the_largest_element_and_not_the_largest_size():
    assert_array_equal(run(".Normalizer", f32([[1, -3], [0, 0]]), norm="MAX"), [[1, -3], [0, 0]])


def test_a_three_class_svm_pairs_each_vector_with_its_coefficient_for_the_other_class():
    attributes = {
        "support_vectors": [1.0, 2.0, 3.0],
        "vectors_per_class": [1, 1, 1],
        "coefficients": [1.0, -1.0, -0.5, 2.0, 0.25, -1.0],
        "rho": [0.5, 0.0, 1.0],
        "classlabels_strings": ["a", "b", "c"],
    }
    labels, scores = run(".SVMClassifier", f32([[0.25], [4]]), outputs=2, **attributes)
    assert labels.tolist() == ["a", "a"]  # the second row has one vote for each class
    assert_allclose(scores, [[0.25, 0.125, 0.375], [-3.5, 2, -9]])

    # Pairwise odds that come from one distribution give that distribution back.
    odds = {"prob_a": [0.0] * 3, "prob_b": np.log([0.3 / 0.5, 0.2 / 0.5, 0.2 / 0.3]).tolist()}
    _, probabilities = run(".SVMClassifier", f32([[1]]), outputs=2, **attributes, **odds)
    assert_allclose(probabilities, [[0.5, 0.3, 0.2]], atol=3e-3)


def test_zip_map_gives_a_dict_for_each_row():
    maps = run(".ZipMap", f32([[0.25, 0.75], [1, 0]]), classlabels_strings=["yes", "no"])
    assert maps == [{"yes": 0.25, "no": 0.75}, {"yes": 1, "no": 0}]
    assert {type(value) for each in maps for value in each.values()} == {float}


def test_trees_follow_the_specification_where_onnx_runtime_does_not():
    x = f32([[0], [np.nan]])
    assert_allclose(run(".TreeEnsembleRegressor", x, **REGRESSOR, post_transform="LOGISTIC"), [[0.731], [0.881]], 1e-3)
    two = REGRESSOR | {"n_targets": 2, "base_values": [10.0, 20.0]}
    assert_array_equal(run(".TreeEnsembleRegressor", x, **two), [[11, 20], [12, 20]])
    unequal = REGRESSOR | {"nodes_modes": ["BRANCH_NEQ", "LEAF", "LEAF"]}
    assert_array_equal(run(".TreeEnsembleRegressor", x, **unequal), [[1], [2]])
    votes = {"class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1]}
    votes |= {"class_weights": [0.75, 0.25, 0.25, 0.75], "classlabels_int64s": [5, 7], "base_values": [1.0, 1.0]}
    labels, scores = run(".TreeEnsembleClassifier", x, outputs=2, **STUMP, **votes)
    assert (labels.tolist(), scores.tolist()) == ([5, 7], [[1.75, 1.25], [1.25, 1.75]])


def ensemble(**changes):
    """One test for membership of a set, whose leaves vote for a target each."""
    return {
        "version": 5,
        "tree_roots": [0],
        "n_targets": 2,
        "nodes_modes": np.array([6], np.uint8),
        "nodes_featureids": [0],
        "nodes_splits": f32([0]),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 1],
        "leaf_weights": f32([np.log(3), np.log(4)]),
        "membership_values": f32([-1, 1, 40, 2.5, np.nan]),
    } | changes


def test_a_set_holds_exactly_its_members_and_transform_1_is_softmax():
    found = run(".TreeEnsemble", f32([[1], [1.5], [2.5], [np.inf]]), **ensemble(post_transform=1))
    assert_allclose(found, [[0.75, 0.25], [0.2, 0.8]] * 2, 1e-6)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "has a cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"target_treeids": [0, 4]}, "tree 4 has no node 2"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_values": [0.5]}, "nodes_values has 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids holds -1"),
        ({"target_ids": [0, 1]}, "holds 1, which is out of range"),
        ({"nodes_modes": ["BRANCH_LE", "LEAF", "LEAF"]}, "did you mean 'BRANCH_LEQ'"),
        ({"post_transform": "SIGMOID"}, "unknown post_transform 'SIGMOID'"),
    ],
)
def test_a_malformed_tree_is_refused_when_it_is_opened(changes, words):
    with pytest.raises(sw.Error, match=words):
        opened(single(".TreeEnsembleRegressor", f32([[0]]), **REGRESSOR | changes))


@pytest.mark.parametrize(
    ("op", "x", "attributes", "words"),
    [
        (".TreeEnsemble", f32([[0]]), ensemble(nodes_trueleafs=[0]), "has a cycle"),
        (".TreeEnsemble", f32([[0]]), ensemble(nodes_falsenodeids=[2]), "nodes_falsenodeids holds 2"),
        (".TreeEnsemble", f32([[0]]), ensemble(membership_values=f32([1, np.nan, 2])), "2 sets for 1 nodes"),
        (".TreeEnsemble", f32([[0]]), ensemble(nodes_featureids=[3]), r"feature 3, but its input has shape \(1, 1\)"),
        (".TreeEnsemble", f32([[0]]), ensemble(n_targets=2**45), "too large"),
        (".LinearRegressor", f32([[0]]), {"coefficients": [1.0, 2.0]}, "a vector of 2 features"),
        (".LinearRegressor", f32([[0]]), {"coefficients": [1.0], "targets": 2}, "1 coefficients do not make 2 rows"),
        (".Scaler", f32([[0]]), {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "2 offsets for an input of shape"),
        (".OneHotEncoder", strings(["c"]), {"cats_strings": ["a"], "zeros": 0}, "'c' is none of its categories"),
        (".ZipMap", f32([[0]]), {"classlabels_int64s": [1, 2]}, "a vector of 2 features"),
        ("RegexFullMatch", strings(["a"]), {"pattern": "(a"}, "cannot be used"),
        ("RegexFullMatch", strings(["a"]), {"pattern": r"(a)\1"}, r"escape \\1"),
        ("RegexFullMatch", strings(["a"]), {"pattern": "a(?=b)"}, "lookaround"),
        ("RegexFullMatch", strings(["a"]), {"pattern": r"\p{Greek}"}, "'Greek' is not supported"),
        ("com.microsoft.Tokenizer", strings(["a"]), {"mark": 0, "mincharnum": 1, "pad_value": ""}, "neither"),
    ],
)
def test_bad_attributes_and_inputs_are_named(op, x, attributes, words):
    with pytest.raises(sw.Error, match=words):
        run(op, x, **attributes)


def stumps(count):
    attributes = {name: each * count if isinstance(each, list) else each for name, each in REGRESSOR.items()}
    return attributes | {
        "nodes_treeids": np.arange(count).repeat(3).tolist(),
        "target_treeids": np.arange(count).repeat(2).tolist(),
    }


def test_a_large_batch_goes_through_a_forest_in_blocks():
    x = np.random.default_rng(0).random((10_000, 1), np.float32)
    session = opened(single(".TreeEnsembleRegressor", x, **stumps(200)))
    tracemalloc.start()
    try:
        (found,), (_, peak) = session.run(None, {"x0": x}), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_array_equal(found, np.where(x <= 0.5, 200, 400))
    assert peak < 8 * 200 * len(x), "as much as one index for each row and tree"


def test_tables_are_built_once_and_a_pickled_session_builds_its_own(monkeypatch):
    built, depth = [], trees._depth
    monkeypatch.setattr(trees, "_depth", lambda *arrays: built.append(1) or depth(*arrays))
    session, feed = opened(single(".TreeEnsembleRegressor", f32([[0]]), **REGRESSOR)), {"x0": f32([[1]])}
    assert [session.run(None, feed)[0].item() for _ in range(3)] == [2] * 3 and len(built) == 1
    assert pickle.loads(pickle.dumps(session)).run(None, feed)[0].item() == 2 and len(built) == 2


def test_votes_are_added_in_the_order_of_the_trees():
    """Ten votes of 0.1 make 1.0000001 one by one, and 1 in pairs or in float64."""
    attributes = stumps(10) | {"target_weights": [0.1] * 20}
    assert run(".TreeEnsembleRegressor", f32([[0]]), **attributes).item() == np.float32(1.0000001)


def test_an_empty_batch_gives_empty_results():
    x, labels = np.empty((0, 1), np.float32), {"classlabels_ints": [0, 1], "outputs": 2}
    svm = {"support_vectors": [1.0, 2.0], "vectors_per_class": [1, 1], "coefficients": [1.0, -1.0], "rho": [0.0]}
    assert run(".TreeEnsembleRegressor", x, **REGRESSOR).shape == (0, 1)
    for op, attributes in (".SVMClassifier", svm), (".LinearClassifier", {"coefficients": [1.0, 2.0]}):
        assert [each.shape for each in run(op, x, **attributes, **labels)] == [(0,), (0, 2)]


def test_label_encoder_follows_the_specification_for_nan_and_repeated_keys():
    x, table = f32([np.nan, 1, 2]), {"keys_floats": [1.0, np.nan, 1.0], "values_int64s": [10, 20, 30]}
    assert run(".LabelEncoder", x, version=2, **table).tolist() == [20, 10, -1]
    assert run(".LabelEncoder", x, version=4, **table).tolist() == [20, 30, -1]


def test_maps_of_any_type_are_checked_and_may_be_empty():
    session = opened(on_maps("DictVectorizer", [], TensorProto.STRING, TensorProto.INT64, string_vocabulary=["a", "b"]))
    for fed, expected in ({"b": 2**60 + 1, "c": 1}, [[0, 2**60 + 1]]), ({}, [[0, 0]]):
        (found,) = session.run(None, {"x": fed})
        assert (found.dtype, found.tolist()) == (np.int64, expected)
    for fed, words in ([1], "must be a dict"), ({1: 1}, "keys of input 'x'"), ({"a": 0.5}, "values of input 'x'"):
        with pytest.raises(sw.Error, match=words):
            session.run(None, {"x": fed})
    session = opened(on_maps("CastMap", [], TensorProto.INT64, TensorProto.STRING, map_form="SPARSE", max_map=3))
    assert session.run(None, {"x": {2: "1.5e1", 0: "-2", 7: "1"}})[0].tolist() == [[-2, 0, 15]]
    with pytest.raises(sw.Error, match="'many' is not a number"):
        session.run(None, {"x": {0: "many"}})


@pytest.mark.parametrize(("positive", "dtype"), [(1, np.uint32), (0, np.int32)])
def test_a_hash_has_the_type_that_its_attribute_says(positive, dtype):
    sketch = Sketch()
    hashes = sketch.node("com.microsoft.MurmurHash3", sketch.input(strings(["", "hello"])), positive=positive)
    found = sketch.run(sketch.Add(hashes, np.array(1, dtype)))
    assert (found.dtype, found.tolist()) == (dtype, [1, 0x248BFA47 + 1])


def test_a_token_is_the_longest_match_and_bytes_are_read_as_text():
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": r"a|ab\b|\pL\pL\pL"}
    tokens = run("com.microsoft.Tokenizer", strings(["ab abé".encode(), "ab1"]), **settings)
    assert tokens.tolist() == [["ab", "abé"], ["a", "#"]]


def test_text_follows_the_specification_where_onnx_runtime_does_not():
    parts, counts = run("StringSplit", strings([" a\tb\n"]), outputs=2)
    assert (parts.tolist(), counts.tolist()) == ([["a", "b"]], [2])
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    pool = {"pool_strings": ["a", "b"], "ngram_indexes": [1, 0], "weights": [10.0, 100.0]}
    assert run("TfIdfVectorizer", strings(["a", "a", "b"]), mode="TFIDF", **lengths, **pool).tolist() == [100, 20]
