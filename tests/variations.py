"""Many different problems for few compilations.

Checking a problem takes a few milliseconds, and compiling a kernel ten times as long. So problems earn an allowance of
kernels, and one that needs a new kernel is passed over while that is spent. To leave enough that need none, most
candidates are variations of one that was free to compile: other sizes and values, and a few choices made anew.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from random import Random
from unittest import mock

from battery import described
from cases import any_case
from families import Sizes, long_reductions, one_in
from niches import fitting, large_sizes, niche, quantized_families, small_sizes

import stridewise as sw
from stridewise.jit.runtime import compiler, linker

_CANDIDATES_IN_VAIN = 5000


class Choices(Random):
    """Makes a parent's choices in the same order, but for a fraction `novelty` of them."""

    def __init__(self, source, parent, novelty):
        super().__init__(0)
        self.made, self._source, self._parent, self._novelty = [], source, iter(parent), novelty

    def random(self):
        inherited = next(self._parent, None)
        fresh = inherited is None or self._source.random() < self._novelty
        self.made.append(self._source.random() if fresh else inherited)
        return self.made[-1]


@dataclass
class _Parent:
    choices: list
    sizes: Sizes
    """Those of its latest variation. The next keeps about half, since the sizes decide the tiles at the edges."""


class _OverBudgetError(Exception):
    pass


class Variations:
    """An endless supply of distinct cases that a target takes. The same arguments give the same cases."""

    def __init__(self, target, seed, problems_per_kernel, kernels):
        """`kernels` is the set of those that cost nothing any more, which grows."""
        self._kernels, self._inherited = kernels, len(kernels)
        self._target, self._random, self._problems_per_kernel = target, Random(f"{target} {seed}"), problems_per_kernel
        self._families = list(dict.fromkeys([*niche(target)[0], *quantized_families(target)]))
        self._parents, self._seen, self._asking = [], set(), False

    @contextlib.contextmanager
    def counting_kernels(self):
        def load(kernel):
            if (type(kernel), kernel) not in self._kernels:
                if self._asking:
                    raise _OverBudgetError
                self._kernels.add((type(kernel), kernel))
            return compiler.load(kernel)

        with mock.patch.object(linker, "load", load):
            yield

    def _draw(self, choices, sizes):
        target, family = self._target, choices.choice(self._families)
        if family is long_reductions and not one_in(self._random, 8):  # these are slow to check
            family = self._families[0]
        dtype = fitting(target, family, choices.choice(["float32", choices.choice(niche(target)[1])])) or "float32"
        return any_case(choices, family, sizes, dtype)

    def _prepares(self, case, solvent):
        """Whether the target takes a case, with the kernels that it may have."""
        args, kwargs = case.arguments(described(case), case.out)
        self._asking = not solvent
        try:
            with self._target.forced(num_threads=1):
                sw.prepare(case.function, *args, **kwargs)
        except (_OverBudgetError, sw.NoImplementationError):
            return False
        except TypeError as error:  # such as subtracting booleans
            assert isinstance(error, sw.Error)
            return False
        finally:
            self._asking = False
        return True

    def __next__(self):
        random, earned = self._random, len(self._seen) / self._problems_per_kernel
        solvent = not self._parents or len(self._kernels) - self._inherited <= earned
        for _ in range(_CANDIDATES_IN_VAIN):
            large = one_in(random, 150)
            sizes = large_sizes(random, self._target.primitive) if large else small_sizes(random)
            fresh = solvent or one_in(random, 6)
            # Later parents have had fewer turns.
            parent = _Parent([], sizes) if fresh else self._parents[int(len(self._parents) * random.random() ** 0.5)]
            if not large:
                sizes = Sizes(*[random.choice(pair) for pair in zip(parent.sizes, sizes)])
            choices = Choices(random, parent.choices, random.choice([0, 0, 0.02, 0.1]))
            case = self._draw(choices, sizes)
            key = hash(f"{case.function.__name__} {case}")
            if key not in self._seen and self._prepares(case, solvent):
                self._seen.add(key)
                if fresh:
                    self._parents.append(_Parent(choices.made, small_sizes(random) if large else sizes))
                elif not large:
                    parent.sizes = sizes
                spoilt = random.sample([math.nan, math.inf, -math.inf, 6e4, 0], 2) if one_in(random, 4) else ()
                return replace(case, seed=random.randrange(2**32), spoilt=tuple(spoilt) * case.real)
        raise AssertionError(f"found no new problem for {self._target}")
