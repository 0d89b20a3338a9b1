import pytest

from tests.safety import verifier


@pytest.fixture(autouse=True, scope="session")
def _verify_every_binding():
    with pytest.MonkeyPatch.context() as monkeypatch:
        verifier.install(monkeypatch)
        yield
