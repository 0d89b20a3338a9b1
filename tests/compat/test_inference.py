"""`oarlock.compat.inference` behaves as `paddle.inference` does for its clients."""

import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.compat import inference, placement
from oarlock.compat.inference import Config, DataType, PrecisionType, create_predictor
from oarlock.compat.inference.tensors import EagerTensor
from tests.api.classifier import FIXTURES, MODEL, recorded
from tests.api.quantizable import STORED_MODEL, samples
from tests.importers import paddle_programs as programs

PARAMS = MODEL.with_suffix(".pdiparams")
FEED, EXPECTED = recorded()


def config():
    return Config(str(MODEL), str(PARAMS))


def from_buffers(program, params=b""):
    empty = Config()
    empty.set_model_buffer(program + b"more", len(program), params, len(params))
    return empty


def feed(predictor, arrays=FEED):
    for name, array in arrays.items():
        predictor.get_input_handle(name).copy_from_cpu(array)


def fetch(predictor):
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def assert_gives_paddles_outputs(predictor, rows=slice(None)):
    for got, want in zip(fetch(predictor), EXPECTED, strict=True):
        assert (got.shape, got.dtype) == (want[rows].shape, want.dtype)
        np.testing.assert_allclose(got, want[rows], rtol=1e-5, atol=1e-6)


def assert_refused(kind, words, call, *arguments):
    with pytest.raises(kind, match=words) as caught:
        call(*arguments)
    assert isinstance(caught.value, oarlock.OarlockError)


@pytest.fixture
def predictor():
    return create_predictor(config())


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 8)


@pytest.mark.parametrize("way", ["files", "prefix", "folder", "buffers", "setters", "copy"])
def test_every_way_to_name_a_model(way, tmp_path):
    shutil.copy(MODEL, tmp_path), shutil.copy(PARAMS, tmp_path)
    by_setters = Config()
    by_setters.set_prog_file(str(MODEL)), by_setters.set_params_file(str(PARAMS))
    ways = {
        "files": config(),
        "prefix": Config(str(tmp_path), "classifier"),
        "folder": Config(str(tmp_path)),
        "buffers": from_buffers(MODEL.read_bytes(), PARAMS.read_bytes()),
        "setters": by_setters,
        "copy": Config(config()),
    }
    predictor = create_predictor(ways[way])
    feed(predictor)
    assert predictor.run() is None
    assert_gives_paddles_outputs(predictor)


def test_names_are_the_files_own_in_its_order(predictor):
    assert predictor.get_input_names() == ["x", "offset"]
    assert predictor.get_output_names() == ["save_infer_model/scale_0.tmp_0", "save_infer_model/scale_1.tmp_0"]
    assert create_predictor(Config(str(FIXTURES), "classifier")).get_output_names() == ["fetch_name_0", "fetch_name_1"]
    assert_refused(RuntimeError, "no input named 'y'.*offset", predictor.get_input_handle, "y")
    assert_refused(RuntimeError, "no output named 'x'", predictor.get_output_handle, "x")


def test_bad_models_are_refused_where_paddle_refuses_them(tmp_path):
    other = tmp_path / "other.pdiparams"
    other.write_bytes(programs.record(np.ones(3, "float32")))
    assert_refused(RuntimeError, "absent.pdmodel", Config, "absent.pdmodel", str(PARAMS))
    assert_refused(RuntimeError, "absent.json or .*absent.pdmodel", Config, str(tmp_path), "absent")
    assert_refused(TypeError, "as str", Config, MODEL, PARAMS)
    assert_refused(ValueError, "3 bytes", Config().set_model_buffer, b"abc", 4, b"", 0)
    assert_refused(TypeError, "takes a Config", create_predictor, str(MODEL))
    assert_refused(RuntimeError, "names no model", create_predictor, Config())
    assert_refused(RuntimeError, "other.pdiparams", create_predictor, Config(str(MODEL), str(other)))
    assert_refused(RuntimeError, "absent", create_predictor, Config(str(MODEL), "absent"))


def test_getters_have_paddles_defaults_and_follow_the_switches():
    c = config()
    assert (c.use_gpu(), c.ir_optim(), c.mkldnn_enabled(), c.tensorrt_engine_enabled()) == (False, True, True, False)
    assert (c.prog_file(), c.params_file(), c.model_dir()) == (str(MODEL), str(PARAMS), "")
    assert c.cpu_math_library_num_threads() == 1
    c.switch_ir_optim(False), c.disable_mkldnn(), c.set_cpu_math_library_num_threads(10)
    assert (c.ir_optim(), c.onednn_enabled(), c.cpu_math_library_num_threads()) == (False, False, 10)
    assert Config.Precision is PrecisionType and int(PrecisionType.Half) == 2 and int(DataType.BOOL) == 6


def test_tuning_changes_no_answer_and_an_absent_gpu_is_no_error(monkeypatch):
    monkeypatch.setattr(placement, "find_gpu", lambda *_: False)
    c = config()
    calls = [
        c.enable_use_gpu(500, 0, PrecisionType.Half),
        c.enable_tensorrt_engine(workspace_size=1 << 30, precision_mode=PrecisionType.Half, use_calib_mode=False),
        c.delete_pass("no_such_pass"),
        c.enable_new_ir(),
        c.enable_new_executor(True),
        c.set_optimization_level(3),
        c.enable_mkldnn_int8({"matmul"}),
        c.set_bfloat16_op({"matmul"}),
        c.enable_custom_passes(["mine"], True),
        c.pass_builder().append_pass("mine"),
        c.exp_disable_mixed_precision_ops({"feed", "fetch"}),
    ]
    assert set(calls) == {None} and not c.use_gpu() and hasattr(Config, "set_mkldnn_cache_capacity")
    assert (c._placement()["device"], c._placement()["precision"]) == ("cpu", "fp32")
    predictor = create_predictor(c)
    feed(predictor), predictor.run()
    assert_gives_paddles_outputs(predictor)


def test_a_gpu_that_is_there_is_chosen(monkeypatch):
    monkeypatch.setattr(placement, "find_gpu", lambda index, precision="fp32": index == 1)
    c = config()
    c.enable_use_gpu(500, 1, PrecisionType.Half)
    assert c.use_gpu() and (c._placement()["device"], c._placement()["precision"]) == (["cuda:1", "cpu"], "fp16")
    c.disable_gpu()
    assert not c.use_gpu() and c._placement()["device"] == "cpu"


@pytest.mark.parametrize("spelling", ["mkldnn", "onednn"])
def test_the_bfloat16_switch_means_bf16(spelling):
    c, (x,) = Config(str(STORED_MODEL), str(STORED_MODEL.with_suffix(".pdiparams"))), samples(1)
    assert not (c.mkldnn_bfloat16_enabled() or c.onednn_bfloat16_enabled())
    getattr(c, f"enable_{spelling}_bfloat16")()
    assert c.mkldnn_bfloat16_enabled() and Config(c).onednn_bfloat16_enabled() and "bf16" in c.summary()
    (got,) = create_predictor(c).run([EagerTensor(x)])
    exact, narrow = (oarlock.load(STORED_MODEL, precision=each).predict(x)[0].tobytes() for each in ("fp32", "bf16"))
    assert got.numpy().tobytes() == narrow != exact
    c.disable_mkldnn()
    assert c._placement()["precision"] == "fp32"


@pytest.mark.parametrize(
    ("mode", "works_in", "bfloat16", "precision"),
    [
        ("Bfloat16", "fp32 bf16", False, "bf16"),
        ("Int8", "fp32", False, "fp32"),
        ("Float32", "fp32", True, "fp32"),
        ("Half", "fp32", False, "fp32"),
        ("Half", "", True, "bf16"),
    ],
)
def test_each_precision_is_for_the_device_that_it_was_asked_of(monkeypatch, mode, works_in, bfloat16, precision):
    monkeypatch.setattr(placement, "find_gpu", lambda index, precision="fp32": precision in works_in)
    c = config()
    c.enable_use_gpu(500, 0, PrecisionType[mode])
    if bfloat16:
        c.enable_mkldnn_bfloat16()
    assert c._placement()["precision"] == precision


def test_what_is_not_offered_says_so(predictor):
    assert_refused(RuntimeError, "XPU", config().enable_xpu, 1024)
    assert_refused(RuntimeError, "'npu'", config().enable_custom_device, "npu", 0)
    assert_refused(RuntimeError, "XPU", inference.XpuConfig)
    assert_refused(RuntimeError, "IPU", config().enable_ipu)
    assert_refused(RuntimeError, "distributed inference", config().dist_config)
    assert_refused(ValueError, "keep the model's dtypes", config().enable_low_precision_io)
    assert_refused(RuntimeError, "--dump", predictor.register_output_hook, print)
    assert_refused(RuntimeError, "PrecisionType.Half", inference.convert_to_mixed_precision, "a", "b")
    assert_refused(
        RuntimeError,
        "is an output",
        predictor.get_output_handle(predictor.get_output_names()[0]).copy_from_cpu,
        FEED["x"],
    )
    for owner in (config(), predictor, predictor.get_input_handle("x")):
        assert_refused(AttributeError, "unheard_of is not part of oarlock's stand-in", getattr, owner, "unheard_of")


@pytest.mark.parametrize("asked, used", [(None, 8), (0, 8), (1, 1), (np.int64(3), 3), (10, 8)])
def test_threads_default_to_every_core_and_never_exceed_them(asked, used, eight_cores):
    c = config()
    if asked is not None:
        c.set_cpu_math_library_num_threads(asked)
    assert c._placement()["threads"] == used


def test_a_handle_taken_early_shows_each_latest_result(predictor):
    classes = predictor.get_output_handle(predictor.get_output_names()[1])
    assert classes.shape() == [0]
    assert_refused(RuntimeError, "run the predictor", classes.copy_to_cpu)
    for rows in (slice(0, 2), slice(2, 5)):
        feed(predictor, {name: array[rows] for name, array in FEED.items()}), predictor.run()
        assert predictor.try_shrink_memory() == 0 and predictor.clear_intermediate_tensor() is None
        assert classes.copy_to_cpu().tolist() == EXPECTED[1][rows].tolist()
    assert (classes.shape(), classes.type()) == ([3], DataType.INT64)


def test_no_array_is_shared_with_the_client(predictor):
    mine = {name: np.asfortranarray(array).copy("K") for name, array in FEED.items()}
    feed(predictor, mine)
    mine["x"][:] = 0
    predictor.run()
    kept = fetch(predictor)[0]
    fetch(predictor)[0][:] = 0
    assert kept.flags.owndata and kept.flags.writeable
    assert_gives_paddles_outputs(predictor)
    predictor.run()  # Inputs persist.
    assert_gives_paddles_outputs(predictor)
    feed(predictor, mine), predictor.run()
    np.testing.assert_allclose(kept, EXPECTED[0], rtol=1e-5, atol=1e-6)


def test_reshape_and_lod(predictor):
    x = predictor.get_input_handle("x")
    x.reshape((9, 4))
    assert (x.shape(), x.type(), x.lod()) == ([9, 4], DataType.FLOAT32, [])
    x.copy_from_cpu(FEED["x"].ravel())
    assert x.shape() == [20]
    x.reshape([5, 4]), x.set_lod([[0, 2, 5]])
    assert np.array_equal(x.copy_to_cpu(), FEED["x"]) and x.lod() == [[0, 2, 5]]
    x.reshape([6, 4])
    assert_refused(RuntimeError, "'x' holds nothing", predictor.run)
    assert_refused(TypeError, "NumPy array", x.copy_from_cpu, [[1.0] * 4])


@pytest.mark.parametrize("x", [np.ones((5, 4)), np.ones((5, 4), "uint8"), np.ones((5, 3), "f"), np.ones(3, "f")])
def test_an_input_that_does_not_fit_fails_in_run_and_leaves_no_old_result(predictor, x):
    feed(predictor), predictor.run()
    feed(predictor, {"x": x})
    assert_refused(ValueError, "input 'x'|matmul", predictor.run)
    assert_refused(RuntimeError, "holds nothing", fetch, predictor)
    feed(predictor, FEED | {"offset": FEED["offset"].astype("int32")}), predictor.run()
    assert_gives_paddles_outputs(predictor)


def test_declared_shapes_do_not_bind():
    relu = programs.op("relu", {"X": "x"}, {"Out": "y"})
    predictor = create_predictor(from_buffers(programs.inference([programs.variable(n, (1, 4)) for n in "xy"], [relu])))
    for shape in [(1, 4), (3, 7), (1, 4), (1, 2), (5,), (2, 3, 4), ()]:
        x = np.random.default_rng(0).standard_normal(shape, "float32")
        feed(predictor, {"x": x}), predictor.run()
        assert np.array_equal(fetch(predictor)[0], np.maximum(x, 0))


def test_run_takes_and_gives_tensors(predictor):
    _, classes = predictor.run([EagerTensor(array) for array in FEED.values()])
    assert classes.shape == [5] and classes.numpy().tolist() == np.asarray(classes).tolist() == EXPECTED[1].tolist()
    assert_refused(TypeError, "paddle.Tensor", predictor.run, list(FEED.values()))
    assert_refused(ValueError, "got 1", predictor.run, [EagerTensor(FEED["x"])])


def test_a_tensor_can_be_shared_with_a_handle(predictor):
    for name, array in FEED.items():
        predictor.get_input_handle(name).share_external_data(EagerTensor(array))
    predictor.run()
    assert_gives_paddles_outputs(predictor)
    assert_refused(TypeError, "'x' was given ndarray", predictor.get_input_handle("x").share_external_data, FEED["x"])


def test_the_pass_builder_keeps_its_list_and_a_copied_config_has_its_own():
    c = config()
    passes = c.pass_builder()
    passes.set_passes(["a", "b"]), passes.append_pass("d"), passes.insert_pass(2, "c"), passes.delete_pass("a")
    copied = Config(c)
    c.delete_pass("c")
    assert (c.pass_builder().all_passes(), copied.pass_builder().all_passes()) == (["b", "d"], ["b", "c", "d"])


def test_the_summary_and_the_versions_say_what_runs(eight_cores):
    c = config()
    c.set_cpu_math_library_num_threads(3)
    rows = dict(line.split(maxsplit=1) for line in c.summary().splitlines())
    assert (rows["model_file"], rows["device"], rows["precision"], rows["threads"]) == (str(MODEL), "cpu", "fp32", "3")
    assert inference.get_version().splitlines()[0] == "version: 3.2.2"
    assert inference.get_trt_compile_version() == inference.get_trt_runtime_version() == (0, 0, 0)
    assert [inference.get_num_bytes_of_data_type(x) for x in DataType] == [4, 8, 4, 1, 1, 2, 1, 8, 2]


def test_threads_that_share_handles_keep_their_own_contents(predictor):
    in_step = threading.Barrier(5, timeout=120)

    def serve(row):
        rows = slice(row, row + 1)
        feed(predictor, {name: array[rows] for name, array in FEED.items()})
        in_step.wait()
        predictor.run()
        in_step.wait()
        assert_gives_paddles_outputs(predictor, rows)

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(serve, range(5)))
    assert_refused(RuntimeError, "in this thread", predictor.run)


@pytest.mark.parametrize("threads", [1, 8])
def test_clones_have_their_own_handles_and_share_one_loaded_model(threads, eight_cores, monkeypatch):
    loads, load = [], oarlock.Model.__init__
    monkeypatch.setattr(oarlock.Model, "__init__", lambda *arguments: loads.append(load(*arguments)))
    c = config()
    c.set_cpu_math_library_num_threads(threads)
    pool = inference.PredictorPool(c, 5)
    clones = [pool.retrieve(n) for n in range(5)]
    for row, clone in enumerate(clones):
        feed(clone, {name: array[row : row + 1] for name, array in FEED.items()}), clone.run()
    for row, clone in enumerate(clones):
        assert_gives_paddles_outputs(clone, slice(row, row + 1))
    assert len(loads) == 1
    assert_refused(ValueError, "no number 5", pool.retrieve, 5)
    assert_refused(ValueError, "at least one", inference.PredictorPool, c, 0)


def test_a_profile_is_shown_when_its_predictor_goes(capsys):
    c = config()
    c.enable_profile()
    predictor = create_predictor(c)
    feed(predictor), predictor.run(), predictor.run()
    assert_gives_paddles_outputs(predictor)
    del predictor
    gc.collect()
    heading, *rows = capsys.readouterr().err.splitlines()
    assert heading.split() == ["ms", "calls", "op"] and rows
    assert all(int(row.split()[1]) % 2 == 0 for row in rows)
