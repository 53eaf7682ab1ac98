"""Ensembles of decision trees. All the trees and a block of rows go down together, a level at a time."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...model import GraphError
from .scores import TRANSFORMS, of_both_classes, top, transform_of
from .tables import (
    Floats,
    Integers,
    Runner,
    Strings,
    blocks,
    builds,
    check_among,
    check_indices,
    check_lengths,
    either,
    finder,
    full,
    rows_of,
    runs,
)

_MODES = {
    "BRANCH_LEQ": (0, 1, 1), "BRANCH_LT": (0, 1, 0), "BRANCH_GTE": (1, 0, 1), "BRANCH_GT": (1, 0, 0),
    "BRANCH_EQ": (0, 0, 1), "BRANCH_NEQ": (1, 1, 0), "BRANCH_MEMBER": (0, 0, 1), "LEAF": (0, 0, 0),
}  # fmt: skip
"""Whether each holds for a feature that is above its threshold, below it, and equal to it or in its set."""
_NOT_EQUAL, _MEMBER, _LEAF = 5, 6, 7
_AGGREGATES: dict[str, np.ufunc] = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
"""Both tables are in the order of TreeEnsemble's numbers."""
_LEVELS_BETWEEN_SWEEPS = 4
"""Dropping the walks that have reached a leaf costs about as much as a level."""


class _Splits(NamedTuple):
    """Arrays with an entry for each node of all the trees, leaves included. Nodes are known by their places here."""

    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    missing_is_true: np.ndarray
    if_false: np.ndarray
    if_true: np.ndarray


class _Votes(NamedTuple):
    """What leaves add to targets."""

    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As complex numbers, which NumPy sorts and searches as pairs."""
    return np.stack([first, second], axis=1, dtype=float).view(complex).ravel()


def _depth(children: np.ndarray, is_leaf: np.ndarray, roots: np.ndarray) -> int:
    """Of the deepest leaf. Trees may share nodes, so each is taken up only when all its parents have been."""
    seen, level = np.zeros(len(is_leaf), bool), roots
    while level.size:
        seen[level] = True
        level = np.unique(children[level])
        level = level[~seen[level]]
    left = seen & ~is_leaf
    parents, depth = np.bincount(children[left].ravel(), minlength=len(left)), 0
    level = np.flatnonzero(left & (parents == 0))
    while level.size:
        left[level], depth = False, depth + 1
        level, arrivals = np.unique(children[level], return_counts=True)
        parents[level] -= arrivals
        level = level[left[level] & (parents[level] == 0)]
    if left.any():
        raise GraphError("one of its trees has a cycle")
    return depth


class _Forest:
    def __init__(self, splits: _Splits, roots: np.ndarray, votes: _Votes, *, targets: int, members: Any = ()) -> None:
        """`members` has the sets of the nodes that test for one, each ended by NaN."""
        if targets < 1 or not roots.size:
            raise GraphError(f"it has {roots.size} trees and {targets} targets")
        check_indices("its list of targets or classes", votes.targets, targets)
        self._is_leaf, self._has_set = splits.modes == _LEAF, splits.modes == _MEMBER
        self._features = np.where(self._is_leaf, 0, splits.features)
        check_indices("nodes_featureids", self._features, np.inf)
        self._roots, self._targets, self._width = roots, targets, self._features.max() + 1
        places = np.arange(len(splits.modes))
        children = np.where(self._is_leaf, places, [splits.if_false, splits.if_true]).T
        self._depth = _depth(children, self._is_leaf, roots)

        holds, unordered = np.array(list(_MODES.values()))[splits.modes], np.isnan(splits.thresholds) & ~self._has_set
        holds[unordered] = splits.modes[unordered, None] == _NOT_EQUAL
        self._next = np.take_along_axis(children, np.column_stack([splits.missing_is_true != 0, holds]), 1).ravel()
        """Four for each node: for a feature that is NaN, above, below and equal. A leaf leads to itself."""
        thresholds = np.where(unordered | self._has_set, 0, splits.thresholds)
        self._thresholds = cache(thresholds.astype)

        ends = np.isnan(members := np.asarray(members, float))
        if (sets := ends.sum() + (ends.size and not ends[-1])) != self._has_set.sum():
            raise GraphError(f"membership_values has {sets} sets for {self._has_set.sum()} nodes that need one")
        pairs = _pairs(places[self._has_set][np.cumsum(ends)[~ends]], members[~ends])
        self._members = np.append(np.sort(pairs), np.inf) if sets else None
        """Each node with each value of its set, and an end that no search can pass."""

        order = np.argsort(votes.leaves, kind="stable")
        self._vote_targets, self._vote_weights = votes.targets[order], votes.weights[order]
        self._vote_counts = np.bincount(votes.leaves, minlength=len(places))
        self._first_votes = np.cumsum(self._vote_counts) - self._vote_counts
        self._cost = len(roots) * max(self._vote_counts.max(), 1)

    def _leaves(self, rows: np.ndarray) -> np.ndarray:
        """For each row in turn, the leaf of each tree."""
        thresholds, flat = self._thresholds(rows.dtype), rows.ravel()
        at = leaves = np.tile(self._roots, len(rows))
        starts, walks = np.repeat(np.arange(len(rows)) * rows.shape[1], len(self._roots)), np.arange(len(at))
        for level in range(1, self._depth + 1):
            values, limits = flat.take(starts + self._features.take(at)), thresholds.take(at)
            outcomes = (values >= limits).view(np.uint8) + 2 * (values <= limits).view(np.uint8)
            if self._members is not None:
                tests = np.flatnonzero(self._has_set.take(at) & (outcomes > 0))
                pairs = _pairs(at[tests], values[tests])
                outcomes[tests] = 1 + 2 * (self._members.take(np.searchsorted(self._members, pairs)) == pairs)
            at = self._next.take(4 * at + outcomes)
            if level % _LEVELS_BETWEEN_SWEEPS == 0 and level < self._depth:
                leaves[walks], going = at, np.flatnonzero(~self._is_leaf.take(at))
                at, starts, walks = at[going], starts[going], walks[going]
                if not going.size:
                    break
        leaves[walks] = at
        return leaves

    def scores(self, x: np.ndarray, aggregate: str = "SUM") -> tuple[np.ndarray, np.ndarray]:
        """Each row's score for each target, and whether any leaf voted for that. One with no vote is 0.

        Votes are added in the order of the trees and in the input's precision, as a tie of classes depends on that.
        """
        rows = rows_of(x, np.float64 if x.dtype == np.float64 else np.float32)
        if self._depth and rows.shape[1] < self._width:
            raise GraphError(f"its trees read feature {self._width - 1}, but its input has shape {x.shape}")
        combine, shape = _AGGREGATES[aggregate], (len(rows), self._targets)
        scores, voted = full(shape, 0 if combine is np.add else np.nan, rows.dtype), np.zeros(shape, bool)
        for part in blocks(len(rows), self._cost):
            leaves = self._leaves(rows[part])
            counts = self._vote_counts.take(leaves)
            votes = runs(self._first_votes.take(leaves), counts)
            per_row = counts.reshape(-1, len(self._roots)).sum(axis=1)
            places = np.repeat(np.arange(len(per_row)) * self._targets, per_row) + self._vote_targets.take(votes)
            combine.at(scores[part].reshape(-1), places, self._vote_weights.take(votes).astype(rows.dtype))
            voted[part].reshape(-1)[places] = True
        scores[~voted] = 0
        return scores / len(self._roots) if aggregate == "AVERAGE" else scores, voted


def _integers(*lists: Any) -> list[np.ndarray]:
    return [np.array(each, np.int64).ravel() for each in lists]


def _numbers(listed: Floats, tensor: np.ndarray | None) -> np.ndarray:
    """From an attribute, or its twin that can hold float64."""
    return np.array(listed if tensor is None or not tensor.size else tensor, float).ravel()


def _numbered_forest(
    votes: _Votes,
    vote_trees: np.ndarray,
    targets: int,
    *,
    nodes_treeids: Integers = (),
    nodes_nodeids: Integers = (),
    nodes_modes: Strings = (),
    nodes_featureids: Integers = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: np.ndarray | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_falsenodeids: Integers = (),
    nodes_truenodeids: Integers = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: np.ndarray | None = None,
) -> _Forest:
    """In the older operators, a node is known by the ids of its tree and of itself. A tree's first node is its root."""
    trees, ids, features, if_false, if_true = _integers(
        nodes_treeids, nodes_nodeids, nodes_featureids, nodes_falsenodeids, nodes_truenodeids
    )
    thresholds = _numbers(nodes_values, nodes_values_as_tensor)
    check_lengths(
        nodes_treeids=trees,
        nodes_nodeids=ids,
        nodes_modes=nodes_modes,
        nodes_featureids=features,
        nodes_values=thresholds,
        nodes_falsenodeids=if_false,
        nodes_truenodeids=if_true,
    )
    check_lengths(leaves_tree_ids=vote_trees, node_ids=votes.leaves, ids=votes.targets, weights=votes.weights)
    for mode in set(nodes_modes):
        check_among("mode", mode, [each for each in _MODES if each != "BRANCH_MEMBER"])
    modes = finder(np.array(list(_MODES), object))(np.array(nodes_modes, object))
    keys, places = np.unique(_pairs(trees, ids), return_index=True)
    if len(keys) < len(ids):
        twice = np.setdiff1d(np.arange(len(ids)), places)[0]
        raise GraphError(f"tree {trees[twice]} has two nodes with the id {ids[twice]}")

    def located(trees: np.ndarray, ids: np.ndarray, needed: np.ndarray | bool = True) -> np.ndarray:
        found = np.searchsorted(keys, pairs := _pairs(trees, ids))
        if (lost := np.flatnonzero(needed & (np.append(keys, np.nan)[found] != pairs))).size:
            raise GraphError(f"tree {trees[lost[0]]} has no node {ids[lost[0]]}")
        return places.take(found, mode="clip")

    splits = _Splits(
        modes=modes,
        features=features,
        thresholds=thresholds,
        missing_is_true=_padded(nodes_missing_value_tracks_true, len(ids)),
        if_false=located(trees, if_false, modes != _LEAF),
        if_true=located(trees, if_true, modes != _LEAF),
    )
    roots = np.sort(np.unique(trees, return_index=True)[1])
    return _Forest(splits, roots, votes._replace(leaves=located(vote_trees, votes.leaves)), targets=targets)


def _padded(entries: Any, length: int) -> np.ndarray:
    """With zeros, or cut short."""
    return np.pad(np.asarray(entries)[:length], (0, max(length - len(entries), 0)))


@builds("ai.onnx.ml.TreeEnsembleRegressor", passes_on=_numbered_forest)
def _regressor(
    *,
    n_targets: int = 0,
    target_treeids: Integers = (),
    target_nodeids: Integers = (),
    target_ids: Integers = (),
    target_weights: Floats = (),
    target_weights_as_tensor: np.ndarray | None = None,
    base_values: Floats = (),
    base_values_as_tensor: np.ndarray | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **nodes: Any,
) -> Runner:
    check_among("aggregate_function", aggregate_function, _AGGREGATES)
    trees, leaves, targets = _integers(target_treeids, target_nodeids, target_ids)
    votes = _Votes(leaves, targets, _numbers(target_weights, target_weights_as_tensor))
    forest, transform = _numbered_forest(votes, trees, n_targets, **nodes), transform_of(post_transform)
    base = _numbers(base_values, base_values_as_tensor)
    base = base if len(base) == n_targets else np.zeros(1)  # as in ONNX Runtime

    def run(x: np.ndarray) -> np.ndarray:
        scores, _ = forest.scores(x, aggregate_function)
        return transform(scores + base.astype(scores.dtype)).astype(np.float32)

    return run


@builds("ai.onnx.ml.TreeEnsembleClassifier", passes_on=_numbered_forest)
def _classifier(
    *,
    classlabels_strings: Strings = (),
    classlabels_int64s: Integers = (),
    class_treeids: Integers = (),
    class_nodeids: Integers = (),
    class_ids: Integers = (),
    class_weights: Floats = (),
    class_weights_as_tensor: np.ndarray | None = None,
    base_values: Floats = (),
    base_values_as_tensor: np.ndarray | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> Runner:
    """Votes for only one of two classes give the second one's score, which is a probability if none is negative."""
    labels, transform = either(classlabels_strings, classlabels_int64s, "class labels"), transform_of(post_transform)
    trees, leaves, classes = _integers(class_treeids, class_nodeids, class_ids)
    votes = _Votes(leaves, classes, _numbers(class_weights, class_weights_as_tensor))
    forest, given = _numbered_forest(votes, trees, len(labels), **nodes), _numbers(base_values, base_values_as_tensor)
    if len(given) > len(labels):
        raise GraphError(f"it has {len(given)} base values for {len(labels)} classes")
    base, has_base = _padded(given, len(labels)), np.arange(len(labels)) < len(given)
    has_one_score, is_probability = len(labels) == 2 and len(set(class_ids)) == 1, bool((votes.weights >= 0).all())

    def run(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, voted = forest.scores(x)
        scores += base.astype(scores.dtype)
        if not has_one_score:
            return labels[top(np.where(voted | has_base, scores, -np.inf))], transform(scores).astype(np.float32)
        score = scores[:, class_ids[0]]
        is_alone = class_ids[0] == 0 and len(given) < 2
        scores = of_both_classes(score[:, None], transform, is_probability) if is_alone else transform(scores)
        return labels.take(score > (0.5 if is_probability else 0)), scores.astype(np.float32)

    return run


@builds("ai.onnx.ml.TreeEnsemble")
def _ensemble(
    *,
    tree_roots: Integers,
    nodes_modes: np.ndarray,
    nodes_featureids: Integers,
    nodes_splits: np.ndarray,
    nodes_falsenodeids: Integers,
    nodes_falseleafs: Integers,
    nodes_truenodeids: Integers,
    nodes_trueleafs: Integers,
    leaf_targetids: Integers,
    leaf_weights: np.ndarray,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_hitrates: np.ndarray | None = None,
    membership_values: np.ndarray | None = None,
    n_targets: int = 0,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Runner:
    """Its leaves are listed apart. Here they follow the other nodes."""
    check_among("aggregate_function", aggregate_function, range(len(_AGGREGATES)))
    check_among("post_transform", post_transform, range(len(TRANSFORMS)))
    roots, modes, targets = _integers(tree_roots, nodes_modes, leaf_targetids)
    check_lengths(leaf_targetids=targets, leaf_weights=leaf_weights.ravel())
    check_lengths(
        nodes_modes=modes,
        nodes_featureids=nodes_featureids,
        nodes_splits=nodes_splits.ravel(),
        nodes_falsenodeids=nodes_falsenodeids,
        nodes_falseleafs=nodes_falseleafs,
        nodes_truenodeids=nodes_truenodeids,
        nodes_trueleafs=nodes_trueleafs,
    )
    check_indices("tree_roots", roots, len(modes))
    check_indices("nodes_modes", modes, _LEAF)
    total = len(modes) + len(targets)

    def children(name: str, ids: Integers, are_leaves: Integers) -> np.ndarray:
        check_indices(name, np.array(ids), np.where(are_leaves, len(targets), len(modes)))
        return _padded(np.where(are_leaves, len(modes), 0) + ids, total)

    splits = _Splits(
        modes=np.append(modes, np.full(len(targets), _LEAF)),
        features=_padded(nodes_featureids, total),
        thresholds=_padded(nodes_splits.ravel(), total),
        missing_is_true=_padded(nodes_missing_value_tracks_true, total),
        if_false=children("nodes_falsenodeids", nodes_falsenodeids, nodes_falseleafs),
        if_true=children("nodes_truenodeids", nodes_truenodeids, nodes_trueleafs),
    )
    votes = _Votes(np.arange(len(modes), total), targets, leaf_weights.ravel())
    forest = _Forest(splits, roots, votes, targets=n_targets, members=_numbers((), membership_values))
    aggregate, transform = list(_AGGREGATES)[aggregate_function], list(TRANSFORMS.values())[post_transform]
    return lambda x: transform(forest.scores(x, aggregate)[0]).astype(x.dtype)
