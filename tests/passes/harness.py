"""Before-and-after cases. To add one, put a function like this in any module of `cases/`:

    @case(simplify.merge_reshapes, (N, 6))
    def two_reshapes(g, x):
        '''
        the printed graph
        ->
        the printed graph afterwards
        '''
        return g.reshape(g.reshape(x, (N, 2, 3)), (-1,))

Leave the docstring out at first: the failing test prints one to read, and to paste if it is right. A docstring with one
graph and no arrow says that the graph must stay as it is.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Sizes, Symbol
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes.rewriter import Rewrite, apply_rewrites
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run

ARROW = "\n->\n"
N = Symbol(of_input=True)  # A free size, for the shapes of inputs.
_SIZES = {N: 3}

CASES = []


@dataclass
class Case:
    subject: Rewrite | Callable
    build: Callable
    inputs: tuple
    options: dict

    def __str__(self):
        return f"{name_of(self.subject)}-{self.build.__name__}"

    @property
    def expected(self):
        return inspect.getdoc(self.build) or ""

    def before(self):
        g = GraphBuilder()
        types = [TensorType(FLOAT32, x) if isinstance(x, tuple) else TensorType(x.dtype, x.shape) for x in self.inputs]
        results = self.build(g, *map(g.parameter, types))
        return g.finish(results if isinstance(results, list | tuple) else [results])

    def after(self):
        """From a graph of its own, since a pass may change the one that it is given."""
        if isinstance(self.subject, Rewrite):
            return apply_rewrites(self.before(), [self.subject, *self.options.get("needs", ())])
        return self.subject(self.before(), **self.options)

    def text(self):
        before, after = str(self.before()), str(self.after())
        return before if before == after else before + ARROW + after

    def results_of(self, graph):
        """On the reference."""
        rng, run = np.random.default_rng(0), Run()
        run.define(_SIZES.items())
        arrays = [
            rng.standard_normal(Sizes(_SIZES).substitute(x), FLOAT32) if isinstance(x, tuple) else x
            for x in self.inputs
        ]
        return Schedule(graph, [])(run, arrays)


def case(subject, *inputs, **options):
    """`subject` is a rewrite or a pass. An input is an array, or the shape of random floats.

    A pass is called with `options`. A rewrite runs alone, unless the option `needs` lists others that it relies on.
    """

    def register(build):
        CASES.append(Case(subject, build, inputs, options))
        return build

    return register


def name_of(subject):
    return subject.name if isinstance(subject, Rewrite) else subject.__name__


def floats(g, *shape):
    """A constant that counts up from 1, so that what a rewrite does to it is easy to read."""
    return g.constant(np.arange(1, np.prod(shape) + 1).reshape(shape), FLOAT32)
