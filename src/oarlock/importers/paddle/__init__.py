"""The importer of Paddle programs. `registry` shows how to add an op."""

from __future__ import annotations

import hashlib

from oarlock.formats.paddle.pir import read_pir
from oarlock.formats.paddle.program_desc import read_program_desc
from oarlock.importers.paddle.families import load_all
from oarlock.importers.paddle.registry import SIGNATURES
from oarlock.importers.paddle.source import PaddleSource
from oarlock.importers.paddle.wiring import ARRAY_OPS, FUSED_FC, WIRING_OPS, wire_pir, wire_program_desc


def open_paddle(data: bytes, label: str, is_json: bool) -> PaddleSource:
    """A program without its weights, which `attach` adds."""
    wired = wire_pir(read_pir(data, label)) if is_json else wire_program_desc(read_program_desc(data, label))
    if any(type_.endswith("_grad") or type_ == "cf.stack_create" for type_ in wired.op_counts):
        from oarlock.importers.paddle import scopes

        (scopes.wire_stacks if is_json else scopes.wire_scopes)(wired.program)
    source = PaddleSource(wired)
    source.digest = hashlib.sha256(data).digest()
    return source


def supported_ops() -> dict[str, list[str]]:
    """The op types that can be run, by format. A PIR op's in-place twin, with a final underscore, runs too."""
    from oarlock.importers.paddle.scopes import ADDED_OPS

    load_all()
    listed: dict[str, set[str]] = {format_: {*table, *WIRING_OPS[format_]} for format_, table in SIGNATURES.items()}
    listed["ProgramDesc"] -= {*ARRAY_OPS.values(), *ADDED_OPS, FUSED_FC}  # No file has these names.
    listed["PIR"].discard(FUSED_FC)
    return {format_: sorted(ops) for format_, ops in listed.items()}
