"""`import paddle` after `install` and under `oarlock exec`. The change is global, so each test has a process."""

import shutil
from importlib.util import find_spec

import pytest

from tests.api.classifier import MODEL, recorded
from tests.api.quantizable import STORED_MODEL, STORED_RECIPE

EXEC = ["-m", "oarlock", "exec"]


def test_install_gives_the_names_that_clients_touch_and_explains_the_others(python):
    script = """
        import importlib, sys
        import oarlock.compat
        assert importlib.util.find_spec("paddle") is None
        oarlock.compat.install()
        assert importlib.util.find_spec("paddle") and "paddle" not in sys.modules

        import paddle.nn.functional, paddle.distributed
        from paddle.inference import *
        from paddle.io import DataLoader, Dataset
        from paddle.utils import try_import
        from paddle.vision.transforms import ColorJitter, Compose
        oarlock.compat.install()

        assert Config is oarlock.compat.inference.Config and importlib.util.find_spec("paddle.inference")
        assert paddle.__version__ == "3.2.2" and paddle.version.cuda() == paddle.version.cudnn() == "False"
        assert paddle.is_compiled_with_cuda() is paddle.device.is_compiled_with_rocm() is False
        assert (paddle.get_device(), paddle.device.cuda.device_count(), paddle.distributed.get_rank()) == ("cpu", 0, 0)
        assert paddle.enable_static() is paddle.device.synchronize(device="cpu") is None
        assert paddle.framework.use_pir_api() and try_import("sys") is sys and not isinstance([], paddle.Tensor)
        assert not hasattr(paddle, "grad")

        class Pages(Dataset):
            def __init__(self):
                super().__init__()

        for line in [
            "paddle.to_tensor", "paddle.nn.Layer", "from paddle import static", "from paddle.nn import Layer",
            "import paddle.jit.api", "DataLoader(Pages())", "try_import('absent')",
        ]:
            try:
                exec(line)
            except (AttributeError, ImportError, RuntimeError) as error:
                print(str(error).partition(" is not part of oarlock's stand-in")[0].partition(",")[0])
    """
    names = ["paddle.to_tensor", "paddle.nn.Layer", "paddle.static", "paddle.nn.Layer", "paddle.jit"]
    assert python(script) == (0, "\n".join([*names, "a working paddle.io.DataLoader", "absent is needed", ""]), "")


def test_an_installed_paddle_is_hidden_but_one_in_use_is_never_replaced(python, tmp_path):
    (tmp_path / "app/paddle.py").write_text("__version__ = 'real'")
    script = """
        import sys
        import oarlock.compat, paddle
        try:
            oarlock.compat.install()
        except oarlock.OarlockError as error:
            print("imported already" in str(error), sys.modules.pop("paddle").__version__)
        oarlock.compat.install()
        import paddle
        print(paddle.__version__)
    """
    assert python(script) == (0, "True real\n3.2.2\n", "")


def test_exec_runs_a_script_as_python_would_and_its_children_too(python, tmp_path):
    (tmp_path / "app/beside.py").write_text("")
    script = f"""
        import atexit, multiprocessing, subprocess, sys
        import numpy as np
        import beside
        from paddle.inference import Config, create_predictor

        def classify():
            config = Config({str(MODEL)!r}, {str(MODEL.with_suffix(".pdiparams"))!r})
            config.set_cpu_math_library_num_threads(1)
            predictor, arrays = create_predictor(config), np.load({str(MODEL.with_suffix(".npz"))!r})
            for name in predictor.get_input_names():
                predictor.get_input_handle(name).copy_from_cpu(arrays[name])
            predictor.run()
            classes = predictor.get_output_handle(predictor.get_output_names()[1]).copy_to_cpu()
            print(classes.tolist(), *config._placement().values(), flush=True)

        if __name__ == "__main__":
            print(sys.argv, flush=True)
            worker = multiprocessing.get_context("spawn").Process(target=classify)
            worker.start(), worker.join()
            subprocess.run([sys.executable, "-c", "import paddle.inference"], check=True)
            atexit.register(lambda: sys.modules["__main__"].classify())
            sys.exit(7)
    """
    arguments = ["--help", "--threads", "9", "--", "a b"]
    answer = f"{recorded()[1][1].tolist()} reference fp16 3\n"
    launcher = [*EXEC, "--device", "reference", "--precision", "fp16", "--threads", "3"]
    assert python(script, launcher, arguments) == (7, f"{['app/script.py', *arguments]}\n{answer}{answer}", "")


def test_exec_carries_a_recipe_to_its_own_model_in_a_worker_without_the_file(python, tmp_path, monkeypatch):
    shutil.copy(STORED_RECIPE, tmp_path / "r.json")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    script = f"""
        import multiprocessing, os
        import numpy as np, oarlock, paddle

        def predictor(model):
            return paddle.inference.create_predictor(paddle.inference.Config(model, model[:-5] + "iparams"))

        def work():
            x = np.ones((3, 64), "float32")
            (got,) = predictor({str(STORED_MODEL)!r}).run([paddle.Tensor(x)])
            for precision in "fp32", {str(STORED_RECIPE)!r}:
                (wanted,) = oarlock.load({str(STORED_MODEL)!r}, precision=precision).predict(x)
                print(np.array_equal(got.numpy(), wanted))

        if __name__ == "__main__":
            os.remove("r.json"), os.chdir("app")
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start(), worker.join()
            predictor({str(MODEL)!r})
    """
    status, out, err = python(script, [*EXEC, "--precision", "r.json"])
    assert (status, out, err.count("\n")) == (0, "False\nTrue\n", 1), err
    assert "r.json was made for another program" in err and "classifier.pdmodel runs without it" in err
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.mark.skipif(not find_spec("triton"), reason="Triton's interpreter plays the GPU")
def test_clients_are_told_of_a_gpu_unless_exec_rules_it_out(python, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = f"""
        import numpy as np, paddle
        config = paddle.inference.Config({str(MODEL)!r}, {str(MODEL.with_suffix(".pdiparams"))!r})
        config.enable_use_gpu(100, 0)
        print(paddle.is_compiled_with_cuda(), paddle.get_device(), paddle.device.cuda.device_count(), config.use_gpu())
        print(paddle.device.cuda.get_device_capability())
        arrays = np.load({str(MODEL.with_suffix(".npz"))!r})
        inputs = [paddle.Tensor(arrays[name]) for name in ("x", "offset")]
        print(paddle.inference.create_predictor(config).run(inputs)[1].numpy().tolist())
    """
    assert python(script, EXEC) == (0, f"True gpu:0 1 True\n(8, 0)\n{recorded()[1][1].tolist()}\n", "")
    status, out, err = python(script, [*EXEC, "--device", "cpu"])
    assert (status, out) == (1, "False cpu 0 False\n") and "no GPU 0" in err


@pytest.mark.parametrize("script", ["raise EOFError('mine')", "def broken(:"])
def test_a_scripts_own_error_looks_as_it_does_in_python(python, script):
    assert python(script, EXEC) == python(script)


@pytest.mark.parametrize(
    "options, words",
    [([], "paddle.grad is not part"), (["absent.py"], "cannot read the script absent.py"), (["--device=tpu"], "'tpu'")],
)
def test_oarlocks_errors_are_one_line(python, options, words):
    status, out, err = python("import paddle; paddle.grad", [*EXEC, *options])
    assert (status, out, err.count("\n")) == (1, "", 1) and words in err
