"""Packing constant weights."""

import pytest

from oarlock.backends.cpu.kernels.gemm import packing
from oarlock.formats.files import FileTensor, MemoryBlob
from oarlock.ir.constants import Held


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("columns", [200, 400, 393])
@pytest.mark.parametrize("is_in_file", [False, True])
def test_huge_weights_are_packed_strip_by_strip_in_shares(bench, monkeypatch, transposed, columns, is_in_file):
    monkeypatch.setattr(packing, "_HUGE", 1500)
    w = bench.normal(columns, 210) if transposed else bench.normal(210, columns)
    stored = FileTensor(MemoryBlob(w.tobytes(), "weights"), 0, w.dtype, w.shape) if is_in_file else Held(w)
    bench.check(lambda g, x: g.matmul(x, g.stored(stored), transpose_b=transposed), bench.normal(2, 210))
