"""`oarlock inspect`: what is in a model, and what oarlock makes of it.

The modules that do the work are imported only when it runs, so that other commands start sooner.
"""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import oarlock
from oarlock.api.recipe import resolve_precision
from oarlock.backends.device import REFERENCE
from oarlock.cli import options
from oarlock.cli.arrays import Feed, read_feed, with_dummies
from oarlock.cli.costs import counted, described, number_type, times
from oarlock.cli.outputs import check_output
from oarlock.cli.progress import working
from oarlock.cli.terminal import megabytes, say, say_json, say_table, warn
from oarlock.formats.atomic import replacing
from oarlock.runtime.devices import open_devices
from oarlock.runtime.feeds import conform, shown, unknown_name
from oarlock.runtime.variables import Variables

if TYPE_CHECKING:
    from oarlock.inspection.graphs import GraphView
    from oarlock.inspection.plans import PlanView
    from oarlock.inspection.summary import Summary


def inspect(
    path: options.ModelPath,
    plan: Annotated[bool, typer.Option("--plan", help="List each instruction, with its kernel and device.")] = False,
    ir: Annotated[bool, typer.Option("--ir", help="Print the IR, as imported and as planned.")] = False,
    rewrites: Annotated[bool, typer.Option("--rewrites", help="List each rewrite, with the file's op.")] = False,
    html: Annotated[Path | None, typer.Option(help="Write a page here that draws the graph and the arena.")] = None,
    shape: options.Shape = None,
    inputs: options.Inputs = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs and ops, and what is unsupported."""
    from oarlock.inspection import graphs, layout, page, plans
    from oarlock.inspection.summary import summarise

    shapes, placement = options.parse_shapes(shape), options.placement(device, precision, threads)
    if html:
        layout.check_installed()
    view, graph_view, obstacle = None, None, None
    with working("reading the model"):
        summary = summarise(path, params)
    if html:
        check_output(html, summary.source, inputs, precision)
    program = oarlock.Program(summary.source)
    try:
        feed = _feed(program, inputs or (), shapes)
    except oarlock.InputError as error:
        if shapes or inputs:
            raise
        feed, obstacle = {}, error
    if not (obstacle or summary.is_refused or summary.source.unsupported()):
        summary.measure({name: array.shape for name, array in feed.items()})

    # The summary is worth seeing even if the rest fails, so these errors wait until it has been shown.
    no_graphs: oarlock.OarlockError | None = None
    failure: oarlock.OarlockError | None = None
    if ir or rewrites:
        try:
            with working("planning"):
                chosen = resolve_precision(placement["precision"], summary.source, Variables())
                devices = open_devices(placement["device"], chosen, threads)
                graph_view = graphs.view_graphs(summary.source, devices, chosen, None if obstacle else feed)
            no_graphs = None if graph_view else obstacle
        except oarlock.OarlockError as error:
            no_graphs = error
    if plan or html:
        try:
            summary.source.check_supported()
            if summary.problems:
                raise oarlock.UnsupportedError(summary.problems[0])
            if obstacle:
                raise obstacle
            with working("compiling and running the plan"):
                view = plans.view_plan(oarlock.Model(program, placement), feed)
        except oarlock.OarlockError as error:
            failure = error
    facts = _facts(summary, feed)
    if html:
        with working("drawing the graph"), replacing(html) as file:
            file.write(page.render_page(summary, facts, view, f"There is no plan: {failure}" if failure else ""))

    if json:
        report = _as_json(summary, feed) | (_plan_as_json(view) if plan and view else {})
        say_json(report | (_graphs_as_json(graph_view, ir, rewrites) if graph_view else {}))
    else:
        _show(summary, facts)
        if graph_view:
            _show_graphs(graph_view, ir, rewrites)
        if plan and view:
            _show_plan(view)
    if no_graphs:
        raise no_graphs
    if failure and plan:
        raise failure
    if failure:
        warn(f"{html} shows only the file's ops: {failure}")


def _feed(program: oarlock.Program, files: Sequence[str], shapes: options.Shapes) -> Feed:
    known, names, feed = program._source.variables, [spec.name for spec in program.inputs], {}
    for name, array in with_dummies(program.inputs, read_feed(program.inputs, files), shapes).items():
        if name not in known:
            raise unknown_name(name, "input", names, names)
        feed[known[name].name] = conform(array, known[name])
    return feed


def _facts(summary: "Summary", feed: Feed) -> dict[str, str]:
    source = summary.source
    if summary.flops is not None:
        total = summary.flops.total()
        amount = f"{total / 1e9:.3f} GFLOP" if total >= 1e7 else f"{total:,} FLOP"
        sizes = ", ".join(f"{name} {list(array.shape)}" for name, array in feed.items())
        arithmetic = f"{'' if summary.flops_are_whole else 'at least '}{amount}{f' for {sizes}' if sizes else ''}"
    else:
        arithmetic = "unknown" if source.unsupported() or summary.problems else "unknown without --shape"
    size = megabytes(summary.parameter_bytes)
    return {
        "format": source.format,
        "producer": source.producer,
        "parameters": f"{summary.parameter_count:,} in {len(summary.parameters)} tensors, {size}",
        "arithmetic": arithmetic,
    }


def _show(summary: "Summary", facts: dict[str, str]) -> None:
    source, unsupported = summary.source, summary.source.unsupported()
    say(source.label)
    for name, text in facts.items():
        say(f"{name}: {text}")
    for role, specs in (("input", source.inputs), ("output", source.outputs)):
        for spec in specs:
            say(f"{role} {spec.name}: {spec.dtype}{' of any shape' if spec.shape is None else shown(spec.shape)}")
    say()
    rows = [[str(count), type_] for type_, count in source.op_counts.most_common()]
    say_table((">count", "op"), [*rows, [str(source.op_counts.total()), "in all"]])
    say()
    for type_, detail in sorted(unsupported.items()):
        say(f"unsupported: {times(type_, source.op_counts[type_] or 1)} ({detail})")
    for problem in summary.problems:
        say(f"cannot run: {problem}")
    if not source.outputs:
        say("it has no outputs, so it is for `oarlock train` or `oarlock.load_program`, and `load` refuses it")
    elif not unsupported and not summary.problems:
        say("unsupported: none")


def _show_graphs(view: "GraphView", ir: bool, rewrites: bool) -> None:
    from oarlock.ir.printing import origins_text

    for title, graph in (("as imported:", view.imported), ("as planned:", view.planned)) if ir else ():
        for line in ("", title, *str(graph).splitlines()):
            say(line)
    if rewrites:
        say()
        rows = ([str(n), name, origins_text(origins)] for n, (name, origins) in enumerate(view.rewrites))
        say_table((">#", "rewrite", "source ops"), rows)
        say()
        say(f"rewrites applied: {counted([name for name, _ in view.rewrites]) or 'none'}")


def _show_plan(view: "PlanView") -> None:
    ops = view.instructions.values()
    say()
    rows = ([str(n), op.device, op.name, number_type(op), op.kernel, described(op)] for n, op in enumerate(ops))
    say_table((">#", "device", "op", "type", "kernel", "shapes, and source ops"), rows)
    say()
    say(f"{len(ops)} instructions, and an arena of {megabytes(view.arena_bytes)}")
    say(f"on the NumPy reference: {counted([op.name for op in ops if op.device == REFERENCE]) or 'none'}")


def _as_json(summary: "Summary", feed: Feed) -> dict[str, Any]:
    source = summary.source
    ends = {
        role: [{"name": spec.name, "dtype": str(spec.dtype), "shape": spec.shape} for spec in specs]
        for role, specs in (("inputs", source.inputs), ("outputs", source.outputs))
    }
    return {
        "file": source.label,
        "format": source.format,
        "producer": source.producer,
        **ends,
        "op_counts": dict(source.op_counts.most_common()),
        "parameters": summary.parameter_count,
        "parameter_bytes": summary.parameter_bytes,
        "flops": None if summary.flops is None else summary.flops.total(),
        "flops_are_whole": summary.flops is not None and summary.flops_are_whole,
        "shapes": {name: array.shape for name, array in feed.items()},
        "unsupported": dict(source.unsupported()),
        "problems": summary.problems,
    }


def _graphs_as_json(view: "GraphView", ir: bool, rewrites: bool) -> dict[str, Any]:
    report: dict[str, Any] = {}
    if ir:
        report["ir"] = {"imported": str(view.imported), "planned": str(view.planned)}
    if rewrites:
        report["rewrites"] = [{"name": name, "sources": list(map(str, origins))} for name, origins in view.rewrites]
    return report


def _plan_as_json(view: "PlanView") -> dict[str, Any]:
    ops = [{key: item for key, item in asdict(op).items() if key != "seconds"} for op in view.instructions.values()]
    return {"plan": ops, "arena_bytes": view.arena_bytes}
