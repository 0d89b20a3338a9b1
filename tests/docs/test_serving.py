from tests.api.classifier import MODEL
from tests.docs.test_docs import blocks
from tests.serve.servers import serving


def test_the_client_example_gets_its_answer():
    with serving(MODEL) as server:
        exec(blocks("docs/serving.md", "python").replace(":8000", f":{server.port}"), {})
        assert server.metric("oarlock_requests_total", model="classifier", status="200") == 1
