"""Runs one trial on every contender, checks our result, and times them in turns."""

import contextlib
import io
import operator
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import stridewise as sw

from ..worker import wait_for_idle_threads
from .drawing import Trial

PICK, PEERS, _REFERENCE = "pick", ("numpy", "torch"), "ref:any"
OWN_LIMIT, PEER_LIMIT, LEAST_SECONDS = 1.25, 2, 50e-6
_ROUNDS, _ROUNDS_IF_CLOSE, _ROUND_SECONDS = 2, 6, 0.003
_HOPELESS = 10
"""A contender that takes this many times as long as the pick gets no second round."""
Run = Callable[[], Any]


class Outcome(NamedTuple):
    seed: int
    family: str
    call: str
    picked: str
    seconds: dict[str, float]
    """Of the pick, our other implementations and the peers."""
    failure: str = ""

    def fastest(self, *, peer: bool) -> str:
        return min((name for name in self.seconds if (name in PEERS) == peer), key=self.seconds.__getitem__)

    def slowdown(self, *, peer: bool) -> float:
        """The pick's time over the fastest peer's, or over our own best."""
        return self.seconds[PICK] / self.seconds[self.fastest(peer=peer)]

    @property
    def is_missed(self) -> bool:
        return self.slowdown(peer=False) > OWN_LIMIT or self.slowdown(peer=True) > PEER_LIMIT


def _in_torch(tensor: Any) -> Any:
    if not isinstance(tensor, np.ndarray):
        return tensor
    if tensor.dtype.name == "bfloat16":
        return torch.from_numpy(tensor.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(tensor)


def _peers(trial: Trial) -> dict[str, Run]:
    """Those that have the operation for these types."""
    runs, tensors = {}, list(map(_in_torch, trial.tensors))
    if in_numpy := trial.numpy:
        runs["numpy"] = lambda: in_numpy(*trial.tensors)
    if in_torch := trial.torch:
        with contextlib.suppress(RuntimeError, TypeError):
            in_torch(*tensors)
            runs["torch"] = lambda: in_torch(*tensors)
    return runs


def _error(ours: Any, theirs: Any) -> float:
    """Relative, in the mean: a rounding or a tie that falls the other way in a few places is no disagreement."""
    ours, theirs = (each[0] if isinstance(each, tuple) else each for each in (ours, theirs))
    if isinstance(theirs, torch.Tensor):
        theirs = (theirs.float() if theirs.dtype == torch.bfloat16 else theirs).numpy()
    if ours.shape != np.shape(theirs):
        return np.inf
    step = ours.size // 20_011 + 1
    got, wanted = (
        np.nan_to_num(np.asarray(each).flat[::step].astype(complex), posinf=0, neginf=0) for each in (ours, theirs)
    )
    return float(np.abs(got - wanted).sum() / max(np.abs(wanted).sum(), 1e-30))


def _round(run: Run) -> float:
    """The fastest of a few calls."""
    wait_for_idle_threads()
    best, end = np.inf, time.perf_counter() + _ROUND_SECONDS
    for count in range(1, 1000):
        start = time.perf_counter()
        run()
        best = min(best, (now := time.perf_counter()) - start)
        if now > end and (count > 1 or best > 5 * _ROUND_SECONDS):
            break
    return best


def _race(outcome: Outcome, rounds: dict[str, Callable[[], float]]) -> None:
    """Fills in `outcome.seconds`. A trial that misses a limit gets more rounds, for all who are near the best."""
    seconds = outcome.seconds
    for count in range(1, _ROUNDS_IF_CLOSE + 1):
        # Every second round goes backwards, since whoever follows another of ours finds more of the data in the cache.
        for name, one_round in list(rounds.items())[:: 1 if count % 2 else -1]:
            if name not in seconds or seconds[name] < (_HOPELESS if count <= _ROUNDS else 1.5) * seconds[PICK]:
                seconds[name] = min(seconds.get(name, np.inf), one_round())
        if count >= _ROUNDS and not outcome.is_missed:
            return


def _logged(run: Run) -> tuple[Any, str, str]:
    """The result, and the primitive and the implementation that took longest."""
    with sw.config(verbose="profile_exec"), contextlib.redirect_stdout(io.StringIO()) as log:
        result = run()
    lines = [line.split(",") for line in log.getvalue().splitlines() if ",exec," in line]
    primitive, implementation = max(lines, key=lambda fields: float(fields[-1]))[5:7]
    return result, primitive, implementation


def measure(trial: Trial, *, seed: int, family: str, rivals: str) -> Outcome | None:
    """None if no peer has the operation. `rivals` is a pattern for the implementations to time beside the pick."""
    peers = _peers(trial)
    if not peers:
        return None
    tensors = [sw.constant(each) if slot in trial.constants else each for slot, each in enumerate(trial.tensors)]
    options = dict(trial.options)
    arguments = [options.pop("op"), *tensors] if "op" in options else tensors
    run = partial(operator.attrgetter(trial.function)(sw), *arguments, **options)
    result, primitive, picked = _logged(run)

    def forced(name: str, work: Run) -> Any:
        with sw.config(impls={primitive: name}):
            return work()

    outcome = Outcome(seed, family, str(trial), picked, {})
    error = min(_error(result, peer()) for peer in peers.values())
    # PyTorch rounds the partial results of narrow types, and finds the places to resize from in float32.
    is_rough = trial.function == "resize" or min(np.asarray(each).itemsize for each in trial.tensors) <= 2
    if not error < (0.02 if is_rough else 1e-3):
        return outcome._replace(failure=f"differs from the peers by {error:.1e}")
    rounds: dict[str, Callable[[], float]] = {PICK: partial(_round, run)}
    for name in sw.implementations(primitive):
        if name != picked and fnmatch(name, rivals):
            with contextlib.suppress(sw.NoImplementationError):
                clock = time.perf_counter()
                forced(name, run)  # compiles
                if name == _REFERENCE:  # which needs no warming up, and mostly no second round
                    outcome.seconds[name] = time.perf_counter() - clock
                rounds[name] = partial(forced, name, partial(_round, run))
    _race(outcome, rounds | {name: partial(_round, peer) for name, peer in peers.items()})
    return outcome
