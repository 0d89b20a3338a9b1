"""Triton's own client, and plain HTTP, against a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton

import oarlock
from oarlock.serve.protocol import Wishes, read_request, write_answer
from oarlock.serve.tensors import DTYPES
from tests.api.classifier import FIXTURES, MODEL, recorded
from tests.serve.programs import TABLE
from tests.serve.servers import message, tensor, triton_inputs

X = tensor("x", np.ones((1, 2), np.float32))
SIZED = {"name": "x", "shape": [1, 2], "datatype": "FP32", "parameters": {"binary_data_size": 8}}


@pytest.fixture
def client(server):
    with server.triton() as connected:
        yield connected


def test_health_and_metadata(server, client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("classifier") and client.is_model_ready("mind spore", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("classifier", "2")
    assert client.get_server_metadata() == {
        "name": "oarlock",
        "version": oarlock.__version__,
        "extensions": ["binary_tensor_data"],
    }
    assert client.get_model_metadata("lookup") == {
        "name": "lookup",
        "versions": ["1"],
        "platform": "oarlock",
        "inputs": [{"name": "x", "datatype": "INT64", "shape": [-1, -1]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, -1, 3]}],
    }
    assert "classifier: warm; batched" in server.lines
    assert "lookup: not warm: the shape of 'x' is open, and --shape does not give it; batched" in server.lines
    assert "noise: warm; not batched: it keeps state, or draws random numbers" in server.lines


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_in, binary_out", [(a, b) for a in (True, False) for b in (True, False)])
def test_answers_are_paddles(client, binary_in, binary_out, compression):
    (feed, expected), names = recorded(), [x["name"] for x in client.get_model_metadata("classifier")["outputs"]]
    outputs = [triton.InferRequestedOutput(name, binary_out) for name in reversed(names)]
    options = {"request_id": 'a "é" id', "request_compression_algorithm": compression}
    result = client.infer("classifier", triton_inputs(feed, binary_in), "1", outputs, **options)
    assert result.get_response()["id"] == 'a "é" id'
    assert [x["name"] for x in result.get_response()["outputs"]] == names[::-1]
    for name, want, exact in zip(names, expected, oarlock.load(MODEL).predict(feed), strict=True):
        assert ("data" in result.get_output(name)) != binary_out
        np.testing.assert_allclose(result.as_numpy(name), want, rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(result.as_numpy(name), exact, strict=True)


def test_only_the_outputs_that_were_asked_for_come(client):
    name = client.get_model_metadata("classifier")["outputs"][1]["name"]
    result = client.infer("classifier", triton_inputs(recorded()[0]), outputs=[triton.InferRequestedOutput(name)])
    assert [x["name"] for x in result.get_response()["outputs"]] == [name]


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 1700)])
@pytest.mark.parametrize("datatype", sorted(DTYPES.keys() - {"BYTES"}))
def test_every_datatype_keeps_its_bits(datatype, shape, is_binary):
    dtype = DTYPES[datatype]
    if dtype.kind == "f":
        values = [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, -0.0, 0.1, np.nan, -np.inf]
    else:
        values = [True, False] if dtype.kind == "b" else [np.iinfo(dtype).max, np.iinfo(dtype).min]
    sent = np.resize(np.array(values, dtype), shape)
    body, length = triton.InferenceServerClient.generate_request_body(triton_inputs({"x": sent}, is_binary))
    inputs, _ = read_request(body, length)
    answer = write_answer("m", Wishes(None, {}, is_binary, None), inputs, lambda: None)
    result = triton.InferenceServerClient.parse_response_body(b"".join(answer.parts), header_length=answer.json_length)
    for got in (inputs["x"], result.as_numpy("x")):
        assert (got.shape, got.tobytes()) == (shape, sent.tobytes())


def test_data_may_be_nested(server):
    status, answer = server.infer("totals", {"inputs": [X | {"shape": [2, 2], "data": [[1, 2], [3, 4.5]]}]})
    assert (status, answer["outputs"]) == (
        200,
        [{"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 4, 6.5]}],
    )


def test_packed_sequences_travel_with_their_offsets(server, client):
    words = oarlock.Packed(np.array([[4], [1], [7], [2], [2]]), [0, 2, 5])
    (expected,), metadata = (
        oarlock.load(FIXTURES / "tagger.pdmodel").predict(words),
        client.get_model_metadata("tagger"),
    )
    assert metadata["inputs"][1] == {"name": "words@offsets", "datatype": "INT64", "shape": [-1]}
    result = client.infer("tagger", triton_inputs({"words": words.values, "words@offsets": np.array(words.offsets)}))
    values, offsets = (result.as_numpy(x["name"]).tolist() for x in metadata["outputs"])
    assert (values, offsets) == (expected.values.tolist(), expected.offsets)

    for offsets, cause in [({}, "'words@offsets'"), ({"words@offsets": [0, 9]}, "end at 9")]:
        status, answer = server.infer("tagger", message(words=words.values, **offsets))
        assert status == 400 and cause in answer["error"] and str(FIXTURES) not in answer["error"]


def test_complex_numbers_travel_as_pairs(server, client):
    assert client.get_model_metadata("conjugate")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]
    result = client.infer("conjugate", triton_inputs({"x": np.array([[1, 2], [3, -4]], np.float32)}))
    assert result.as_numpy("y").tolist() == [[1, -2], [3, 4]]
    status, answer = server.infer("conjugate", message(x=np.ones(3, np.float32)))
    assert status == 400 and "a last axis of 2" in answer["error"]


BAD_MESSAGES = [
    (b"", "not JSON"),
    (b"\xff\xfe\xfd", "not JSON"),
    (b"[" * 100_000, "not JSON"),
    (b"[]", "has 'inputs'"),
    ({"inputs": 3}, "must be a list"),
    ({"inputs": [3]}, "has a 'name'"),
    ({"inputs": []}, "'x' is missing"),
    ({"inputs": [X, X]}, "twice"),
    ({"inputs": [X, X | {"name": "y"}]}, "no input 'y'"),
    ({"inputs": [X | {"name": "\ud800" * 9999}]}, "no input"),
    ({"inputs": [X], "id": 7}, "'id' must be a string"),
    ({"inputs": [X], "outputs": [{"name": "x"}]}, "no output 'x'"),
    ({"inputs": [X], "outputs": [{"name": "y@offsets"}]}, "gave no output"),
    ({"inputs": [X], "outputs": [{"name": "y", "parameters": {"classification": 2}}]}, "classification"),
    ({"inputs": [X], "parameters": {"sequence_id": 2}}, "sequence"),
    ({"inputs": [X], "parameters": {"timeout": 10**400}}, "microseconds"),
    ({"inputs": [X | {"parameters": {"shared_memory_region": "a"}}]}, "shared memory"),
    ({"inputs": [X | {"datatype": "FP64"}]}, "must be FP32, not FP64"),
    ({"inputs": [X | {"datatype": ["FP32"]}]}, "is not one of"),
    ({"inputs": [X | {"shape": [-1, 2]}]}, "none negative"),
    ({"inputs": [X | {"shape": [1.0, 2]}]}, "list of sizes"),
    ({"inputs": [X | {"shape": [2, 1]}]}, "wrong size"),
    ({"inputs": [X | {"shape": [2]}]}, "wrong rank"),
    ({"inputs": [X | {"shape": [2**30, 2]}]}, "but its data has 2"),
    ({"inputs": [X | {"shape": [2**40, 2**40]}]}, "impossible shape"),
    ({"inputs": [X | {"shape": [0, 2**60], "data": []}]}, "impossible shape"),
    ({"inputs": [X | {"shape": [1] * 40 + [2]}]}, "impossible shape"),
    ({"inputs": [X | {"data": None}]}, "either 'data'"),
    ({"inputs": [X | {"data": "x.npy"}]}, "must be a list"),
    ({"inputs": [X | {"data": ["1", "2"]}]}, "must be numbers"),
    ({"inputs": [X | {"data": [1, None]}]}, "must be numbers"),
    ({"inputs": [X | {"data": [1, [2]]}]}, "must be numbers"),
    ({"inputs": [X | {"data": [[1], [2]]}]}, "not nested as"),
    ({"inputs": [X | {"data": [1, 1e39]}]}, "out of FP32's range"),
    ({"inputs": [X | {"data": [1, 10**400]}]}, "out of FP32's range"),
    ({"inputs": [X | {"datatype": "INT8", "data": [1, 128]}]}, "out of INT8's range"),
    ({"inputs": [X | {"datatype": "INT64", "data": [1, 1.5]}]}, "whole numbers"),
    ({"inputs": [X | {"datatype": "BYTES", "data": ["a.png", "b.png"]}]}, "not its name"),
]


@pytest.mark.parametrize("body, cause", BAD_MESSAGES, ids=[cause for _, cause in BAD_MESSAGES])
def test_a_bad_message_is_told_why(server, body, cause):
    status, answer = server.infer("totals", body)
    assert status == 400 and list(answer) == ["error"] and cause in answer["error"] and len(answer["error"]) < 500


@pytest.mark.parametrize(
    "entry, data, headers, cause",
    [
        (SIZED, bytes(7), {}, "7 bytes of the body are left"),
        (SIZED, bytes(9), {}, "1 bytes more"),
        (SIZED | {"shape": [2, 2]}, bytes(8), {}, "takes 16 bytes"),
        (SIZED | {"parameters": {"binary_data_size": -1}}, bytes(8), {}, "is -1"),
        (SIZED | {"datatype": "BOOL", "shape": [8]}, b"\2" * 8, {}, "0 or 1"),
        (SIZED | {"datatype": "BYTES", "shape": [1]}, b"\5\0\0\0abcd", {}, "not 1 strings"),
        (SIZED, bytes(8), {"Inference-Header-Content-Length": 999}, "but the body has"),
        *((SIZED, bytes(8), {"Inference-Header-Content-Length": n}, "a number of bytes") for n in ("-1", "\xb2")),
        (SIZED, bytes(8), {"Content-Encoding": "gzip"}, "not gzip"),
    ],
)
def test_a_bad_binary_body_is_told_why(server, entry, data, headers, cause):
    text = json.dumps({"inputs": [entry]}).encode()
    status, answer = server.infer("totals", text + data, {"Inference-Header-Content-Length": len(text)} | headers)
    assert status == 400 and cause in answer["error"]


def test_a_request_cannot_replace_a_weight(server):
    status, answer = server.infer("lookup", message(x=[[1]], w=TABLE * 2))
    assert status == 400 and "no input 'w'" in answer["error"]


@pytest.mark.parametrize(
    "path, body, status",
    [
        ("/", None, 404),
        ("/v2/models/absent/infer", b"{}", 404),
        ("/v2/models/classifier.pdmodel", None, 404),
        ("/v2/models/..%2Fclassifier/ready", None, 404),
        ("/v2/models/totals/versions/2/infer", b"{}", 404),
        ("/v2/repository/models/totals/load", b"{}", 404),
        ("/v2/models/totals/infer", None, 405),
    ],
)
def test_other_routes_fail_in_the_protocols_form(server, path, body, status):
    got, answer = server.ask(path, body)
    assert (got, list(answer)) == (status, ["error"])


def test_many_clients_each_get_their_own_answer(server):
    def visit(seed):
        rng = np.random.default_rng(seed)
        for _ in range(20):
            ids = rng.integers(0, 11, (rng.integers(0, 4), rng.integers(1, 3)))
            status, answer = server.infer("lookup", message(x=ids))
            if (ids == 10).any():
                assert status == 400 and "index 10 is out of range" in answer["error"]
            else:
                assert answer["outputs"] == [tensor("y", TABLE[ids])]
            x = rng.integers(0, 99, (3, 2)).astype(np.float32)
            assert server.infer("totals", message(x=x))[1]["outputs"] == [tensor("y", x.cumsum(0))]

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(visit, range(12)))


def test_metrics_count_requests(server):
    def counts():
        by_status = [server.metric("oarlock_requests_total", model="noise", status=status) for status in ("200", "400")]
        stages = ("request", "queue", "run")
        return np.array(by_status + [server.metric(f"oarlock_{x}_seconds_count", model="noise") for x in stages])

    before = counts()
    first, second, _ = (server.infer("noise", body) for body in ({"inputs": [X]}, {"inputs": [X]}, b"?"))
    assert first != second and (counts() - before).tolist() == [2, 1, 3, 2, 2]
