"""Models, executors and programs pickle by value."""

import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import oarlock
from tests.api.classifier import MAIN, MODEL, STARTUP, batch, contents, recorded, trainer
from tests.importers.mindir_files import scaling_model
from tests.importers.paddle_programs import RECORDED

FEED, _ = recorded()


def copied(item):
    return pickle.loads(pickle.dumps(item))


@pytest.mark.parametrize("name", RECORDED)
def test_a_paddle_model_travels_without_its_files(name, tmp_path):
    model = oarlock.load(RECORDED[name].write(tmp_path), device="reference")
    data = pickle.dumps(model)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    twin = copied(pickle.loads(data))
    assert (twin.inputs, twin.outputs, repr(twin)) == (model.inputs, model.outputs, repr(model))
    RECORDED[name].check(twin)


def test_a_mindir_model_travels_with_one_copy_of_its_weights(tmp_path):
    weights = np.arange(50_000, dtype="float32")
    path = scaling_model(weights).save(tmp_path / "m.mindir")
    data = pickle.dumps(oarlock.load(path, device="reference"))
    path.unlink()
    assert len(data) < 1.1 * weights.nbytes
    np.testing.assert_array_equal(pickle.loads(data).predict(weights)[0], weights * weights)


def test_a_worker_process_gives_the_same_bits_with_weights_that_were_changed():
    model = oarlock.load(MODEL, threads=1)
    model.scope["Output.b"] = np.float32([100, 200, 300])
    expected = model.predict(FEED)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        got = pool.submit(model.predict, FEED).result()
    assert expected[0].min() > 50 and [x.tobytes() for x in got] == [x.tobytes() for x in expected]


def test_a_copy_keeps_its_device_and_has_a_scope_of_its_own():
    model = oarlock.load(MODEL, device="reference")
    twin = copied(model)
    twin.scope["Output.b"] = np.ones(3, "float32")
    assert {op.device for op in twin.dry_run(FEED).ops} == {"reference"} and not model.scope["Output.b"].any()


def test_training_programs_pickle():
    main, startup = (copied(oarlock.load_program(path)) for path in (MAIN, STARTUP))
    executor = oarlock.Executor(main, startup, seed=0, device="reference")
    assert executor.run(batch(0), "loss") == trainer().run(batch(0), "loss")


def test_a_copy_of_an_executor_takes_the_same_next_step_in_a_scope_of_its_own():
    executor = trainer()
    executor.run(batch(0))
    twin, before = copied(executor), contents(executor.scope)
    loss = twin.run(batch(1), "loss")
    assert contents(executor.scope) == before
    assert executor.run(batch(1), "loss") == loss and contents(twin.scope) == contents(executor.scope)


@pytest.mark.skipif(os.name == "nt", reason="a model reads its own copy of the file there")
def test_weights_that_were_overwritten_are_not_sent(tmp_path):
    model = oarlock.load(RECORDED["legacy-dense"].write(tmp_path), device="reference")
    os.truncate(tmp_path / "model.pdiparams", 10)
    with pytest.raises(oarlock.FormatError, match="has changed"):
        pickle.dumps(model)
