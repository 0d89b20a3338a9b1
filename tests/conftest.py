from dataclasses import replace

import pytest

from oarlock.backends.cpu.codegen.target import host_target
from tests.kernels.harness import Bench
from tests.safety import verifier


@pytest.fixture(params=["host", "other width", "128 bits"])
def bench(request, monkeypatch):
    """Each kernel test runs at every vector width. LLVM splits vectors that are wider than the machine's."""
    if request.param == "128 bits":
        monkeypatch.setenv("OARLOCK_ISA", "sse2")
    target = host_target()
    if request.param == "other width":
        wider = replace(target, lanes=16, registers=32, bf16_dot="plain", int8_dot="plain")
        target = replace(target, lanes=8, registers=16) if target.lanes == 16 else wider
    return Bench(target)


@pytest.fixture
def host():
    """For tests of logic that does not depend on the vector width."""
    return Bench(host_target())


@pytest.fixture(autouse=True, scope="session")
def _verify_every_executable():
    with pytest.MonkeyPatch.context() as monkeypatch:
        verifier.install(monkeypatch)
        yield
