"""A GPU is compared with the CPU once, and one that fails counts as absent."""

import pytest

import oarlock
from oarlock import DeviceError
from oarlock.backends.cuda import device
from oarlock.compat import inference
from oarlock.passes.precision import Precision
from oarlock.runtime.devices import open_devices
from tests.api.classifier import MODEL, recorded
from tests.cuda.stand_in import STATUS
from tests.kernels.harness import assert_close


def opened(precision="fp32"):
    return [x.name for x in open_devices(["cuda", "cpu"], Precision(precision), 1)]


def restart(driver):
    """Forgets all that a new process would not know."""
    device._gpus.clear()
    driver.calls.clear()


def has_tested(driver):
    return bool(driver.named("cuModuleLoadData"))


def test_a_sound_gpu_is_tested_once_in_each_precision(driver):
    assert opened() == ["cuda:0", "cpu"]
    kernels = {x.kernel.name for x in driver.functions}
    assert kernels >= {"conv_ieee", "max_pool", "reduce", "gather", "normalize", "matmul_ieee", "attention_ieee"}
    assert len(driver.named("cuGraphLaunch")) == 2
    assert opened("fp16") == ["cuda:0", "cpu"]
    assert {x.kernel.name for x in driver.functions} - kernels >= {"conv_fp16", "matmul_fp16", "attention_fp16"}
    restart(driver)
    assert opened("fp16") == ["cuda:0", "cpu"] and not has_tested(driver)


def test_bfloat16_has_a_verdict_of_its_own(driver):
    assert opened("bf16") == ["cuda:0", "cpu"]
    assert {x.kernel.name for x in driver.functions} >= {"conv_bf16", "matmul_bf16", "attention_bf16"}
    driver.runs_kernels = False
    assert (opened("fp16"), opened("bf16")) == (["cpu"], ["cuda:0", "cpu"])


def test_a_gpu_without_bfloat16_tensor_cores_is_passed_over(driver):
    driver.capability = 75
    assert opened("bf16") == ["cpu"]


def test_a_gpu_that_gives_wrong_answers_is_absent_in_later_processes_too(driver):
    driver.runs_kernels = False
    with pytest.raises(DeviceError, match="cuda:0 failed oarlock's self-test in fp32: on run 1, a pooled convolution"):
        oarlock.load(MODEL, device="cuda")
    restart(driver)
    feed, wanted = recorded()
    assert_close(oarlock.load(MODEL, device=["cuda", "cpu"]).predict(feed)[0], wanted[0], 1e-5)
    config = inference.Config()
    config.enable_use_gpu(100)
    assert not config.use_gpu() and not has_tested(driver)


def test_a_graph_that_replays_wrongly_is_found(driver, monkeypatch):
    monkeypatch.setattr(type(driver), "_cuGraphLaunch", lambda *_: None)
    with pytest.raises(DeviceError, match="on run 2"):
        oarlock.load(MODEL, device="cuda")


def test_a_fault_in_half_precision_leaves_float32_in_use(driver):
    assert opened() == ["cuda:0", "cpu"]
    driver.runs_kernels = False
    assert (opened("fp16"), opened()) == (["cpu"], ["cuda:0", "cpu"])


@pytest.mark.parametrize("change", [{"version": 13010}, {"uuid": b"another GPU....."}], ids=["driver", "gpu"])
def test_a_refused_binary_is_remembered_until_the_machine_changes(driver, change):
    driver.failures["cuModuleLoadData"] = STATUS.CUDA_ERROR_INVALID_IMAGE
    assert opened() == ["cpu"]
    restart(driver)
    with pytest.raises(DeviceError, match=r"self-test .*CUDA_ERROR_INVALID_IMAGE"):
        oarlock.load(MODEL, device="cuda")
    restart(driver)
    vars(driver).update(change)
    assert opened() == ["cuda:0", "cpu"]


def test_a_full_memory_is_not_held_against_the_gpu(driver):
    driver.free_bytes = 0
    with pytest.raises(DeviceError, match=r"could not finish .*OUT_OF_MEMORY"):
        oarlock.load(MODEL, device="cuda")
    driver.free_bytes = 1 << 30
    assert opened() == ["cuda:0", "cpu"]


def test_without_a_cache_the_test_runs_once_in_each_process(driver, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "file"))
    assert opened() == ["cuda:0", "cpu"]
    driver.calls.clear()
    assert opened() == ["cuda:0", "cpu"] and driver.calls == []
