"""The search for the fastest mix of number types within a tolerance.

Each layer is tried alone in int8, to see what it does to the outputs. That, with the time that it would save, puts all
steps to a narrower type in order, best bargain first. Bisection then finds how many steps the tolerance allows, by
measuring whole mixes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.target import host_target
from oarlock.backends.cpu.estimates import cycles_by_type
from oarlock.calibration.probes import Probe
from oarlock.calibration.scales import InputStatistics, choose_scales
from oarlock.calibration.trials import Feed, Trials
from oarlock.importers.source import Source
from oarlock.ir.graph import Node
from oarlock.ir.types import TensorType
from oarlock.passes.precision import FULL, LayerScales, Precision
from oarlock.passes.recipes import suits_integers
from oarlock.runtime.variables import Variables

Progress = Callable[[str, int, int], None]

_TRIAL_SAMPLES = 12  # For a single layer. Its error only ranks it.
_LEAST_SAVING = 0.002  # Of all the layers' time. A layer that cannot save so much is not tried in int8.


@dataclass(frozen=True)
class Found:
    types: dict[str, str]
    scales: dict[str, LayerScales]
    error: float
    speedup: float


@dataclass
class _Layer:
    name: str
    cycles: dict[str, float]  # Estimated, for each type that this CPU would run faster than the one before.
    errors: dict[str, float]
    scales: LayerScales | None = None


def find_recipe(
    source: Source,
    variables: Variables,
    feeds: Sequence[Feed],
    tolerance: float,
    threads: int | None,
    progress: Progress,
) -> Found:
    trials, (calibrating, held_out) = Trials(source, variables, threads), (feeds[0::2], feeds[1::2])
    names, layers = _calibrated(trials, source, calibrating, progress)
    steps = sorted((step for layer in layers for step in _steps(layer)), key=lambda step: step[0])
    scales = {layer.name: layer.scales for layer in layers if layer.scales}

    def mix(count: int) -> dict[str, str]:
        return dict.fromkeys(names, "fp32") | {name: type_ for _, name, type_ in steps[:count]}

    def precision(count: int) -> Precision:
        types = mix(count)
        bf16_layers = frozenset(name for name in types if types[name] == "bf16")
        integers = {name: scales[name] for name in types if types[name] == "int8"}
        return Precision("bf16" if bf16_layers else "fp32", bf16_layers, integers)

    # A mix must pass on both halves, so that it is not chosen for its luck on one.
    passed, failed, errors, total = 0, len(steps) + 1, {0: 0.0}, len(steps).bit_length() + 1
    for done in range(total):
        progress("measuring mixes", done, total)
        if failed - passed > 1:
            count = len(steps) if done == 0 else (passed + failed) // 2
            errors[count] = trials.error(precision(count), held_out)
            passes = errors[count] <= tolerance and trials.error(precision(count), calibrating) <= tolerance
            passed, failed = (count, failed) if passes else (passed, count)

    progress("timing", 0, 1)
    before, after = trials.seconds([FULL, precision(passed)], held_out) if passed else (1, 1)
    progress("timing", 1, 1)
    return Found(mix(passed), dict(precision(passed).integers), errors[passed], before / after)


def _calibrated(
    trials: Trials, source: Source, feeds: Sequence[Feed], progress: Progress
) -> tuple[list[str], list[_Layer]]:
    """The names of all layers, and what is known of those that may become narrow."""
    probe = Probe(source, lambda survey: [node.inputs[0] for node in survey.measurable.values()])
    session, rng = trials.session(probe), np.random.default_rng(0)
    statistics: dict[str, InputStatistics] = {}
    cycles: dict[str, dict[str, float]] = {}
    for done, feed in enumerate(feeds):
        progress("measuring ranges", done, len(feeds))
        inputs = session.run(feed, None)
        for (name, node), x in zip(probe.survey.measurable.items(), inputs):
            if suits_integers(node.op, node.inputs[1]):
                statistics.setdefault(name, InputStatistics(len(feeds), rng)).add(x)
            for type_, count in cycles_by_type(host_target(), node, TensorType(x.dtype, x.shape)).items():
                cycles.setdefault(name, {})[type_] = cycles.get(name, {}).get(type_, 0) + count

    layers, whole = [], sum(each["fp32"] for each in cycles.values())
    for done, (name, node) in enumerate(probe.survey.measurable.items()):
        progress("trying each layer", done, len(probe.survey.measurable))
        layer, seen = _Layer(name, cycles[name], {"fp32": 0.0}), statistics.pop(name, None)
        saves = min(layer.cycles["fp32"], layer.cycles.get("bf16", math.inf)) - layer.cycles.get("int8", math.inf)
        _try_layer(trials, layer, node, seen if saves > _LEAST_SAVING * whole else None, feeds[:_TRIAL_SAMPLES])
        layers.append(layer)
    return list(probe.survey.layers), layers


def _try_layer(trials: Trials, layer: _Layer, node: Node, seen: InputStatistics | None, feeds: Sequence[Feed]) -> None:
    weights: Any = node.inputs[1]
    if seen and seen.is_usable and np.isfinite(w := weights.array).all():
        layer.scales, share = choose_scales(seen, w)
        layer.errors["int8"] = trials.error(Precision(integers={layer.name: layer.scales}), feeds)
        layer.errors["bf16"] = layer.errors["int8"] * share  # Small errors pass through the rest in proportion.
    elif layer.cycles.get("bf16", math.inf) < layer.cycles["fp32"]:
        layer.errors["bf16"] = trials.error(Precision("bf16", frozenset([layer.name])), feeds)


def _steps(layer: _Layer) -> list[tuple[float, str, str]]:
    """The steps from float32 to narrower types, each with its price: the squared error for a cycle saved."""
    steps, now = [], "fp32"
    while faster := [
        t for t in layer.errors if layer.cycles.get(t, math.inf) < layer.cycles[now] and layer.errors[t] < math.inf
    ]:
        prices = {
            t: (layer.errors[t] ** 2 - layer.errors[now] ** 2) / (layer.cycles[now] - layer.cycles[t]) for t in faster
        }
        now = min(faster, key=prices.__getitem__)
        steps.append((prices[now], layer.name, now))
    return steps
