"""A rule's annotations choose how its arguments are converted, so each must be one that its importer knows."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pytest

from oarlock.errors import UnsupportedError
from oarlock.importers import mindir, paddle
from oarlock.importers.mindir.arguments import CONVERTERS, OPTIONAL
from oarlock.importers.mindir.registry import RULES
from oarlock.importers.paddle.arguments import Contents, from_attribute
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import SIGNATURES, Signature
from oarlock.ir.builder import Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value


def form_of(annotation):
    def rule(g, x: annotation): ...

    return Signature(rule, "", {}, None).parameters[0].form


def test_paddle_knows_every_annotation_of_its_rules():
    paddle.supported_ops()
    known = (Value, Contents, LodTensor, Sequences, Dim, Operand, int, float, bool, str, np.dtype, Any)
    for table in SIGNATURES.values():
        for name, signature in table.items():
            for form in (parameter.form for parameter in signature.parameters):
                assert form.element in known or form.choices or form.is_supplied, name


def test_mindir_knows_every_annotation_of_its_rules():
    for name in RULES.keys() & mindir.supported_ops():
        assert {p.annotation for p in RULES[name].parameters.values()} <= CONVERTERS.keys() | OPTIONAL.keys(), name


@pytest.mark.parametrize(
    "annotation, element, is_list, is_optional, has_gaps",
    [
        (Operand | None, Operand, False, True, False),
        (Sequence[Dim], Dim, True, False, False),
        (list[int] | None, int, True, True, False),
        (list[Value | None], Value, True, False, True),
        (list[Contents], Contents, True, False, False),
        (Literal["a"] | None, Literal["a"], False, True, False),
    ],
)
def test_an_annotation_is_taken_apart(annotation, element, is_list, is_optional, has_gaps):
    form = form_of(annotation)
    assert (form.element, form.is_list, form.is_optional, form.has_gaps) == (element, is_list, is_optional, has_gaps)


def test_an_attribute_must_be_one_of_the_choices():
    form = form_of(Sequence[Literal["up", "down"]])
    assert from_attribute(form, ["down", "up"]) == ["down", "up"]
    with pytest.raises(UnsupportedError, match="it is 'left', and oarlock knows only 'up', 'down'"):
        from_attribute(form, ["up", "left"])


def test_an_annotation_that_is_text_is_refused_and_not_evaluated():
    with pytest.raises(TypeError, match="must not postpone annotations"):
        form_of("1 / 0")
