"""The three operators for ensembles of trees."""

import numpy as np

from .classical import GROUP, NUMERIC, ONE_PROBIT, ONE_SCORE, TRANSFORMS, features, labels, quarters, single, sometimes
from .judging import family

_MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"]
_NAN_AT_NEQ = "A NaN at BRANCH_NEQ"
_WIDTH = 4


def _tree(random, modes, depth):
    """A leaf is None, and any other node is its mode and its two branches."""
    if not depth:
        return None
    return random.choice(modes), *[_tree(random, modes, random.choice([0, depth - 1, depth - 1])) for _ in "tf"]


def _trees(random, modes, least_depth):
    modes = random.choice([modes, [random.choice(modes)], modes[:4]])
    return [_tree(random, modes, random.randint(least_depth, 6)) for _ in range(random.randint(1, 5))]


def _columns(prefix, rows):
    return {f"{prefix}_{name}": [row[name] for row in rows] for name in rows[0]}


def _split(random):
    return {"featureids": random.randrange(_WIDTH), "missing_value_tracks_true": random.randint(0, 1)}


def _numbered(random, prefix, targets_of_a_leaf, weights):
    """The attributes of the older operators, and what is listed for them."""
    nodes, votes = [], []

    def add(tree, tree_id):
        own = sum(each["treeids"] == tree_id for each in nodes)
        nodes.append(node := {"treeids": tree_id, "nodeids": own, "values": quarters(random, 1)[0], **_split(random)})
        node["modes"] = tree[0] if tree else "LEAF"
        for side in random.sample([1, 2], 2):
            node[("truenodeids", "falsenodeids")[side - 1]] = add(tree[side], tree_id) if tree else 0
        for target in () if tree else targets_of_a_leaf():
            votes.append({"treeids": tree_id, "nodeids": own, "ids": target, "weights": random.choice(weights)})
        return own

    for tree_id, tree in enumerate(_trees(random, _MODES[:6], least_depth=0)):
        add(tree, tree_id * 3)
    attributes = _columns("nodes", nodes) | _columns(prefix, votes)
    if random.random() < 0.3:
        del attributes["nodes_missing_value_tracks_true"]
    return attributes


def _weights(random, transform):
    """PROBIT is defined between 0 and 1."""
    return [1 / 64, 3 / 64, 5 / 64] if transform in ("PROBIT", 4) else quarters(random, 9, random.choice([-4, 0]), 4)


def _older(op, random, dtypes, attributes, listed, **more):
    version, dtype = random.choice([1, 3]), random.choice(dtypes)
    x = features(random, _WIDTH, dtype, gaps=random.random() < 0.5, ranks=[2])
    if version == 3 and dtype == "float64":
        for name in sorted({"nodes_values", "class_weights", "target_weights", "base_values"} & set(attributes)):
            attributes[f"{name}_as_tensor"] = np.array(attributes.pop(name))
    listed = listed or _NAN_AT_NEQ * ("BRANCH_NEQ" in attributes["nodes_modes"] and bool(np.isnan(x).any()))
    return single(op, x, version=version, trial={"listed": listed}, **attributes, **more)


@family(GROUP, "TreeEnsembleRegressor", weight=2)
def _regressor(random):
    count, transform = random.randint(1, 3), random.choice(TRANSFORMS + ["NONE"] * 2)
    weights = _weights(random, transform)
    fewest = random.choice([1, count])
    attributes = _numbered(
        random, "target", lambda: random.sample(range(count), random.randint(fewest, count)), weights
    )
    attributes |= sometimes(
        random,
        base_values=random.choices(weights, k=count),
        aggregate_function=random.choice(["SUM", "AVERAGE", "MIN", "MAX"]),
    )
    listed = ONE_SCORE * (count == 1 and transform not in ("NONE", "PROBIT"))
    listed = listed or "A regressor adds a base value" * (fewest < count and "base_values" in attributes)
    return _older(
        ".TreeEnsembleRegressor", random, NUMERIC[:2], attributes, listed, n_targets=count, post_transform=transform
    )


@family(GROUP, "TreeEnsembleClassifier", weight=4)
def _classifier(random):
    count, transform = random.choice([2, 2, 2, 3, 4]), random.choice(TRANSFORMS)
    voted = random.choice([[0], [0], [0], [1], [0, 1]]) if count == 2 else range(count)
    weights = _weights(random, transform)
    attributes = _numbered(random, "class", lambda: random.sample(voted, random.randint(1, len(voted))), weights)
    if bases := random.choice([0, 1, 2] if count == 2 else [0, count]):
        attributes["base_values"] = random.choices(weights, k=bases)
    listed, classes = "", set(attributes["class_ids"])
    if count == 2 and len(classes | set(range(bases))) == 2:
        listed = "Where both of two classes have votes or base values"
    elif count == 2 and transform == "PROBIT" and classes == {0} and bases < 2:
        listed = ONE_PROBIT
    attributes |= labels(random, count, "classlabels_int64s")
    return _older(".TreeEnsembleClassifier", random, NUMERIC, attributes, listed, outputs=2, post_transform=transform)


@family(GROUP, "TreeEnsemble", weight=3)
def _ensemble(random):
    count, transform, dtype = random.randint(1, 3), random.choice([0, 0, 0, 1, 2, 3, 4]), random.choice(NUMERIC[:2])
    nodes, leaves, members, weights = [], [], [], _weights(random, transform)

    def add(tree):
        if not tree:
            leaves.append({"targetids": random.randrange(count), "weights": random.choice(weights)})
            return len(leaves) - 1
        own = len(nodes)
        nodes.append(node := {"modes": _MODES.index(tree[0]), "splits": quarters(random, 1)[0], **_split(random)})
        if tree[0] == "BRANCH_MEMBER":
            members.extend([*random.sample([-2, -1, 0, 1, 2, 40], random.randint(1, 4)), np.nan])
        for side, branch in zip(["true", "false"], tree[1:]):
            node[f"{side}nodeids"], node[f"{side}leafs"] = add(branch), int(not branch)
        return own

    roots = list(map(add, _trees(random, _MODES, least_depth=1)))
    attributes = (
        _columns("nodes", nodes) | _columns("leaf", leaves) | ({"membership_values": members} if members else {})
    )
    x = features(random, _WIDTH, dtype, gaps=random.random() < 0.5, ranks=[2])
    x = x.round() if members else x  # ONNX Runtime may drop a fraction before it looks in a set
    listed = ONE_SCORE * (count == 1 and transform not in (0, 4))
    listed = listed or "TreeEnsemble's `post_transform` 1 is SOFTMAX" * (transform in (1, 2))
    listed = listed or _NAN_AT_NEQ * (
        _MODES.index("BRANCH_NEQ") in attributes["nodes_modes"] and bool(np.isnan(x).any())
    )
    for name in {"nodes_modes", "nodes_splits", "leaf_weights", "membership_values"} & set(attributes):
        attributes[name] = np.array(attributes[name], "uint8" if name == "nodes_modes" else dtype)
    attributes |= sometimes(random, aggregate_function=random.randrange(4))
    return single(
        ".TreeEnsemble",
        x,
        version=5,
        trial={"listed": listed},
        tree_roots=roots,
        n_targets=count,
        post_transform=transform,
        **attributes,
    )
