import pytest

from tests.api.classifier import FIXTURES, MODEL
from tests.images.pictures import CLASSIFIER, DETECTOR
from tests.serve.programs import PROGRAMS, save
from tests.serve.servers import serving


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return {name: save(name, folder) for name in PROGRAMS}


@pytest.fixture(scope="session")
def server(saved):
    """All tests share it, so each also shows that those before it left the server well."""
    models = MODEL, FIXTURES / "tagger.pdmodel", f"mind spore={FIXTURES / 'dense.mindir'}", *saved.values()
    with serving(
        *models, f"colours={CLASSIFIER}", DETECTOR, "--max-body", 4, "--max-memory", 32, "--max-queue", 16
    ) as running:
        yield running
