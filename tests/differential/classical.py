"""Single operators of classical machine learning.

Numbers are multiples of a quarter. So sums are exact, features meet thresholds, and classes tie as often as they can.
"""

import numpy as np
from onnx import TensorProto, helper
from sketches import Sketch

from .judging import Trial, family

GROUP = "Classical ML and text"
NUMERIC = "float32", "float64", "int32", "int64"
WORDS = ["pear", "Apple", "", "fig", "é", "a b", "plum", "7", "kiwi"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
ONE_SCORE = "A regressor applies its `post_transform` to a single target too"
ONE_PROBIT = "PROBIT of a binary classifier's single score fills both columns"


def quarters(random, count, low=-8, high=8):
    return [random.randint(low, high) / 4 for _ in range(count)]


def drawn(random, choices, shape, dtype):
    return np.array(random.choices(choices, k=int(np.prod(shape))), dtype).reshape(shape)


def features(random, width, dtype="float32", gaps=False, ranks=(2, 2, 2, 1)):
    """With `gaps`, some are NaN or infinite."""
    shape = (random.choice([1, 2, 7, 30]), 2, width)
    shape = {1: shape[2:], 2: shape[::2], 3: shape}[random.choice(ranks)]
    odd = [np.nan, np.nan, np.inf, -np.inf] if gaps and dtype.startswith("float") else []
    return drawn(random, [each / 4 for each in range(-8, 9)] + odd, shape, float).astype(dtype)


def labels(random, count, integers="classlabels_ints"):
    if random.random() < 0.5:
        return {"classlabels_strings": random.sample(WORDS, count)}
    return {integers: random.choice([list(range(count)), random.sample(range(-3, 9), count)])}


def sometimes(random, **attributes):
    return {name: value for name, value in attributes.items() if random.random() < 0.7}


def single(op, *inputs, outputs=1, version=1, opset=21, trial=None, **attributes):
    """An operator's name may leave out "ai.onnx.ml" and keep its dot."""
    sketch = Sketch(opset)
    sketch.other_opsets["ai.onnx.ml"] = version
    op = f"ai.onnx.ml{op}" if op.startswith(".") else op
    results = sketch.node(op, *[sketch.input(x) for x in inputs], outputs=outputs, **attributes)
    model = sketch.model(*([results] if outputs == 1 else results))
    if attributes.get("post_transform") in ("PROBIT", 4):  # which ONNX Runtime computes with few digits near one half
        trial = {"tolerance": 5e-3, **(trial or {})}
    return Trial(model, [sketch.feeds], **trial or {})


def on_maps(op, maps, key_type, value_type=TensorProto.FLOAT, **attributes):
    """From Python, ONNX Runtime takes only maps to float32."""
    sketch = Sketch()
    described = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(value_type, []))
    sketch.inputs.append(helper.make_value_info("x", described))
    return Trial(sketch.model(sketch.node(f"ai.onnx.ml.{op}", "x", **attributes)), [{"x": each} for each in maps])


def _small(numbers, transform):
    """PROBIT is defined between 0 and 1."""
    return [each / 32 for each in numbers] if transform == "PROBIT" else numbers


def _shifts(random, count, transform):
    return quarters(random, count, 1, 3) if transform == "PROBIT" else quarters(random, count)


@family(GROUP, "LinearRegressor")
def _linear_regressor(random):
    width, targets, transform = random.randint(1, 6), random.randint(1, 4), random.choice(TRANSFORMS)
    return single(
        ".LinearRegressor",
        features(random, width),
        coefficients=_small(quarters(random, width * targets), transform),
        targets=targets,
        post_transform=transform,
        trial={"listed": ONE_SCORE * (targets == 1 and transform not in ("NONE", "PROBIT"))},
        **sometimes(random, intercepts=_shifts(random, targets, transform)),
    )


@family(GROUP, "LinearClassifier", weight=2)
def _linear_classifier(random):
    width, count, transform = random.randint(1, 6), random.randint(1, 4), random.choice(TRANSFORMS)
    return single(
        ".LinearClassifier",
        features(random, width, random.choice(NUMERIC), gaps=transform == "NONE"),
        outputs=2,
        coefficients=_small(quarters(random, width * count), transform),
        intercepts=_shifts(random, count, transform),
        post_transform=transform,
        trial={"listed": ONE_PROBIT * (count == 1 and transform == "PROBIT")},
        **labels(random, max(count, 2)),
        **sometimes(random, multi_class=random.randint(0, 1)),
    )


def _kernel(random, vectors, width):
    return {
        "support_vectors": [random.uniform(-1, 1) for _ in range(vectors * width)],
        "kernel_params": [random.uniform(0.05, 0.5), random.uniform(-1, 1), float(random.randint(1, 4))],
        **sometimes(random, kernel_type=random.choice(["LINEAR", "POLY", "RBF", "RBF", "SIGMOID"])),
    }


@family(GROUP, "SVMRegressor")
def _svm_regressor(random):
    width, vectors, transform = random.randint(1, 5), random.randint(0, 6), random.choice(["NONE"] * 5 + ["LOGISTIC"])
    return single(
        ".SVMRegressor",
        features(random, width),
        coefficients=quarters(random, vectors or width),
        rho=[random.uniform(-1, 1)],
        n_supports=vectors,
        post_transform=transform,
        trial={"listed": ONE_SCORE * (transform != "NONE")},
        **_kernel(random, vectors, width) if vectors else {"kernel_params": [0.0] * 3},
        **sometimes(random, one_class=random.randint(0, 1)),
    )


@family(GROUP, "SVMClassifier", weight=3)
def _svm_classifier(random):
    width, count, kind = (
        random.randint(1, 5),
        random.randint(2, 5),
        random.choice(["linear", "votes", "votes", "odds", "odds"]),
    )
    pairs, sizes = count * (count - 1) // 2, [random.randint(1, 3) for _ in range(count)]
    transform = random.choice(TRANSFORMS[: 5 if kind == "odds" else 4])
    attributes = {
        "coefficients": quarters(random, count * width, random.choice([-8, 0])),
        "rho": quarters(random, 1),
        "kernel_params": [0.0] * 3,
    }
    if kind != "linear":
        attributes = _kernel(random, sum(sizes), width) | {
            "vectors_per_class": sizes,
            "coefficients": quarters(random, (count - 1) * sum(sizes), random.choice([-8, 0])),
            "rho": [random.uniform(-1, 1) for _ in range(pairs)],
        }
    if kind == "odds":
        attributes |= {
            "prob_a": [random.uniform(-0.3, 0) for _ in range(pairs)],
            "prob_b": quarters(random, pairs, -2, 2),
        }
    x = features(random, width, random.choice(NUMERIC))
    listed = "A two-class SVMClassifier without support vectors" * (kind == "linear" and count == 2)
    return single(
        ".SVMClassifier",
        x,
        outputs=2,
        post_transform=transform,
        trial={"listed": listed},
        **attributes,
        **labels(random, count),
    )


@family(GROUP, "Scaler")
def _scaler(random):
    width = random.randint(1, 5)
    count, x = random.choice([1, width]), features(random, width, random.choice(NUMERIC), gaps=True)
    return single(".Scaler", x, offset=quarters(random, count), scale=quarters(random, count))


@family(GROUP, "Binarizer", weight=0.5)
def _binarizer(random):
    x = features(random, random.randint(1, 5), ranks=(1, 2, 3))
    return single(".Binarizer", x, **sometimes(random, threshold=quarters(random, 1)[0]))


@family(GROUP, "Normalizer")
def _normalizer(random):
    x = features(random, random.randint(1, 4), random.choice(NUMERIC), gaps=random.random() < 0.3)
    return single(".Normalizer", x, **sometimes(random, norm=random.choice(["MAX", "L1", "L2"])))


@family(GROUP, "Imputer")
def _imputer(random):
    width = random.randint(1, 5)
    count = random.choice([1, width])
    if random.random() < 0.4:
        replaced = sometimes(random, replaced_value_int64=random.randint(-1, 1))
        x = features(random, width, "int64")
        return single(".Imputer", x, imputed_value_int64s=random.sample(range(9), count), **replaced)
    replaced = sometimes(random, replaced_value_float=random.choice([np.nan, np.nan, 1.0, np.inf]))
    return single(
        ".Imputer", features(random, width, gaps=True), imputed_value_floats=quarters(random, count), **replaced
    )


@family(GROUP, "FeatureVectorizer")
def _feature_vectorizer(random):
    rows, dtype = random.randint(1, 3), random.choice(NUMERIC)
    shapes = [(rows, random.randint(1, 4), *random.choice([(), (), (2,)])) for _ in range(random.randint(1, 3))]
    inputs = [drawn(random, range(9), shape[1:2] if rows == 1 else shape, dtype) for shape in shapes]
    return single(".FeatureVectorizer", *inputs, inputdimensions=[random.randint(1, 5) for _ in inputs])


@family(GROUP, "CDist")
def _distances(random):
    width, dtype = random.randint(1, 6), random.choice(NUMERIC[:2])
    a, b = (features(random, width, dtype, ranks=[2]) for _ in "ab")
    return single("com.microsoft.CDist", a, b, metric=random.choice(["sqeuclidean", "euclidean"]))


def _values(dtype):
    return {"O": WORDS, "f": [0.0, 0.1, 1.0, -2.5, 3.0, np.inf, np.nan]}.get(
        np.dtype(dtype).kind, [0, 1, 2, 3, 5, 8, 300]
    )


def _any(random, dtype, least_rank=0):
    shape = [random.randint(1, 4) for _ in range(random.randint(least_rank, 3))]
    return drawn(random, _values(dtype), shape, dtype)


@family(GROUP, "ArrayFeatureExtractor")
def _extractor(random):
    x = _any(random, random.choice([*NUMERIC, object]), least_rank=1)
    indices = drawn(random, range(x.shape[-1]), random.choice([(), (1,), (5,), (2, 3)]), "int64")
    return single(".ArrayFeatureExtractor", x, indices)


@family(GROUP, "CategoryMapper")
def _category_mapper(random):
    count, defaults = random.randint(1, 6), sometimes(random, default_string="none", default_int64=77)
    return single(
        ".CategoryMapper",
        _any(random, random.choice([object, "int64"])),
        cats_strings=random.choices(WORDS, k=count),
        cats_int64s=random.choices(range(6), k=count),
        **defaults,
    )


@family(GROUP, "LabelEncoder", weight=3)
def _label_encoder(random):
    version, count = random.choice([1, 2, 3, 4, 4]), random.randint(1, 6)
    names = {"object": "string", "int64": "int64", "float32": "float"}
    if version == 1:
        source, default = random.choice([("object", {"default_int64": 77}), ("int64", {"default_string": "none"})])
        return single(".LabelEncoder", _any(random, source), classes_strings=random.choices(WORDS, k=count), **default)
    source, target = random.choices(list(names), k=2)
    if version == 4 and random.random() < 0.4:
        source, target = random.choice(
            [("object", "int16"), ("float64", "object"), ("int64", "float64"), ("float64",) * 2]
        )
    keys = (random.choices if random.random() < 0.2 else random.sample)(_values(source), k=count)
    attributes = {}
    for role, dtype, entries in ("keys", source, keys), ("values", target, random.choices(_values(target), k=count)):
        as_tensor = version == 4 and (dtype not in names or random.random() < 0.3)
        attributes[f"{role}_tensor" if as_tensor else f"{role}_{names[dtype]}s"] = (
            np.array(entries, dtype) if as_tensor else entries
        )
    default = random.choice(_values(target))
    if as_tensor:
        attributes["default_tensor"] = np.array([default], target)
    else:
        attributes |= sometimes(random, **{f"default_{names[target]}": default})
    listed = "LabelEncoder finds a key that is NaN" * (version < 4 and np.nan in keys)
    listed = listed or "Of LabelEncoder's repeated keys" * (version == 4 and len(set(keys)) < count)
    return single(".LabelEncoder", _any(random, source), version=version, trial={"listed": listed}, **attributes)


@family(GROUP, "OneHotEncoder")
def _one_hot(random):
    dtype, count = random.choice([object, "int64", "float32", "float64"]), random.randint(1, 7)
    x = _any(random, dtype)
    if dtype is object:
        return single(".OneHotEncoder", x, cats_strings=random.choices(WORDS, k=count), **sometimes(random, zeros=1))
    zeros = random.randint(0, 1)
    categories = random.choices(range(-2, 6), k=count) if zeros else [300, 8, *range(-2, 6)]
    return single(".OneHotEncoder", np.asarray(np.nan_to_num(x, posinf=1)), cats_int64s=categories, zeros=zeros)


@family(GROUP, "ZipMap", weight=0.5)
def _zip_map(random):
    width = random.randint(1, 5)
    return single(".ZipMap", features(random, width, gaps=True), **labels(random, width, "classlabels_int64s"))


def _maps(random, keys):
    values = [0.1, -2.75, 3.0, 1e9]
    return [{key: random.choice(values) for key in random.sample(keys, random.randint(1, 5))} for _ in range(2)]


@family(GROUP, "DictVectorizer", weight=0.5)
def _dict_vectorizer(random):
    name, key_type, keys = random.choice(
        [("string", TensorProto.STRING, WORDS), ("int64", TensorProto.INT64, range(8))]
    )
    maps = _maps(random, keys)
    return on_maps("DictVectorizer", maps, key_type, **{f"{name}_vocabulary": random.choices(keys, k=5)})


@family(GROUP, "CastMap")
def _cast_map(random):
    attributes = sometimes(
        random,
        cast_to=random.choice(["TO_FLOAT", "TO_INT64", "TO_STRING"]),
        map_form=random.choice(["DENSE", "SPARSE"]),
        max_map=random.randint(1, 9),
    )
    return on_maps("CastMap", _maps(random, range(8)), TensorProto.INT64, **attributes)


@family(GROUP, "MurmurHash3")
def _hashes(random):
    x = _any(random, random.choice([*NUMERIC, "uint32", "uint64", object, object]))
    attributes = sometimes(random, seed=random.randint(-5, 2**31 - 1), positive=random.randint(0, 1))
    return single("com.microsoft.MurmurHash3", x, **attributes)
