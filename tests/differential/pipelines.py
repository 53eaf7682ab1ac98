"""Real scikit-learn models, as skl2onnx exports them."""

import importlib
import warnings

import numpy as np

from .classical import GROUP
from .judging import Trial, family

_FEW = {"n_estimators": 5}
_CLASSIFIERS = {
    "linear_model.LogisticRegression": {},
    "linear_model.RidgeClassifier": {},
    "linear_model.SGDClassifier": {"loss": "modified_huber"},
    "svm.LinearSVC": {},
    "svm.SVC": {"kernel": ["rbf", "poly", "linear", "sigmoid"], "probability": [False, True]},
    "svm.NuSVC": {"nu": 0.3},
    "tree.DecisionTreeClassifier": {},
    "ensemble.RandomForestClassifier": {"n_estimators": [5, 10]},
    "ensemble.ExtraTreesClassifier": _FEW,
    "ensemble.GradientBoostingClassifier": _FEW,
    "ensemble.AdaBoostClassifier": _FEW,
    "ensemble.BaggingClassifier": {"n_estimators": 3},
    "neighbors.KNeighborsClassifier": {"weights": ["uniform", "distance"]},
    "naive_bayes.GaussianNB": {},
    "naive_bayes.BernoulliNB": {},
    "neural_network.MLPClassifier": {"hidden_layer_sizes": (8,), "max_iter": 20},
    "discriminant_analysis.LinearDiscriminantAnalysis": {},
}
_OTHERS = {
    "linear_model.Ridge": {},
    "linear_model.BayesianRidge": {},
    "svm.SVR": {"kernel": ["rbf", "poly", "linear"]},
    "svm.OneClassSVM": {},
    "ensemble.RandomForestRegressor": _FEW,
    "ensemble.GradientBoostingRegressor": _FEW,
    "ensemble.IsolationForest": {"n_estimators": 3},
    "neighbors.KNeighborsRegressor": {},
    "neural_network.MLPRegressor": {"hidden_layer_sizes": (8,), "max_iter": 20},
    "cluster.KMeans": {"n_clusters": 3},
    "mixture.GaussianMixture": {"n_components": 2},
}
_SCALERS = {
    "preprocessing.StandardScaler": {},
    "preprocessing.MinMaxScaler": {},
    "preprocessing.RobustScaler": {},
    "preprocessing.Normalizer": {"norm": ["l1", "l2", "max"]},
    "preprocessing.PolynomialFeatures": {},
    "decomposition.PCA": {"n_components": 3},
    "feature_selection.SelectKBest": {"k": 3},
}
_VECTORIZERS = {
    "feature_extraction.text.CountVectorizer": {"ngram_range": [(1, 1), (1, 2)], "binary": [False, True]},
    "feature_extraction.text.TfidfVectorizer": {"ngram_range": [(1, 1), (1, 3)], "stop_words": [None, ["the", "a"]]},
}
_ENCODERS = {"preprocessing.OneHotEncoder": {"sparse_output": False}, "preprocessing.OrdinalEncoder": {}}
_ROWS, _TRAINED = 80, 60


def _made(name, *arguments, **settings):
    module, _, kind = name.rpartition(".")
    return getattr(importlib.import_module(f"sklearn.{module}"), kind)(*arguments, **settings)


def _one_of(random, table):
    """A list in the table offers choices."""
    name = random.choice(list(table))
    made = _made(
        name, **{key: random.choice(each) if type(each) is list else each for key, each in table[name].items()}
    )
    return made.set_params(random_state=0) if "random_state" in made.get_params() else made


def _numbers(random, rng):
    x = rng.normal(size=(_ROWS, 4)).astype(np.float32)
    signal = x[:, 0] + x[:, 1]
    x[rng.random(x.shape) < 0.05] = np.nan
    return x, signal, [_made("impute.SimpleImputer"), _one_of(random, _SCALERS)]


def _categories(random, rng):
    x = rng.choice(["red", "green", "blue", "grün"], (_ROWS, 4)).astype(object)
    parts = [(name, _one_of(random, _ENCODERS), columns) for name, columns in (("a", [0, 2]), ("b", [1, 3]))]
    return x, (x == "red").sum(axis=1), [_made("compose.ColumnTransformer", parts)]


def _documents(random, rng):
    words = ["the", "a", "Good", "good,", "bad", "film", "plot!", "was", "café"]
    x = np.array([" ".join(rng.choice(words, rng.integers(3, 12))) for _ in range(_ROWS)], object)
    return x, np.array([each.count("ood") for each in x]), [_one_of(random, _VECTORIZERS)]


@family(GROUP, "scikit-learn", weight=2, needs="skl2onnx")
def _pipeline(random):
    import skl2onnx

    rng, source = (
        np.random.default_rng(random.getrandbits(32)),
        random.choice([_numbers] * 4 + [_categories, _documents]),
    )
    x, signal, steps = source(random, rng)
    y, table = signal + rng.normal(size=_ROWS), random.choice([_CLASSIFIERS, _CLASSIFIERS, _OTHERS])
    if source is not _numbers:  # whose rows repeat or are sparse, which gives other models ties or is refused
        table = {name: each for name, each in _CLASSIFIERS.items() if "Logistic" in name or "Forest" in name}
    model, options = _one_of(random, table), {}
    kind = type(model).__name__
    if table is not _OTHERS:
        names = np.array(random.choice([[0, 1, 2], [4, -1, 9], ["no", "yes", "maybe"]])[: random.randint(2, 3)])
        y = names[y.argsort().argsort() * len(names) // _ROWS]
        options = {} if kind == "LinearSVC" else {"zipmap": random.random() < 0.5}
    if kind.startswith("KNeighbors") and random.random() < 0.5:
        options["optim"] = "cdist"
    options = {id(model): options} | ({id(steps[0]): {"locale": "C.UTF-8"}} if source is _documents else {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pipeline = _made("pipeline.make_pipeline", *steps, model).fit(x[:_TRAINED], y[:_TRAINED])
        opsets = {"": random.choice([15, 18, 21]), "ai.onnx.ml": 3}
        exported = skl2onnx.to_onnx(pipeline, x[:1], target_opset=opsets, options=options)
    return Trial(exported, [{"X": x[_TRAINED:]}, {"X": x[-1:]}])
