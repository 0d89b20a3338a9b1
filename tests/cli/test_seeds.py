"""`--seed`, on the commands that run a model."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import oarlock
from tests.api.sampling import FEED, SAMPLER, samples


@pytest.fixture(autouse=True)
def files(command):
    Path("m.pdmodel").write_bytes(SAMPLER)
    os.mkdir("in")
    for name in "abc":
        np.savez(f"in/{name}", **FEED)


def first_sample(seed):
    return samples(oarlock.load(SAMPLER, seed=seed), 1)[0]


def outputs(folder):
    return [np.load(f"{folder}/{name}.npz")["y"].tolist() for name in "abc"]


@pytest.mark.parametrize("flags", [[], ["--verify"], ["--dump"]])
def test_run_samples_what_load_does(command, flags):
    assert command("run", "m.pdmodel", "in/a.npz", "--seed", 0, "-o", "out.npz", *flags).status == 0
    assert first_sample(0) in [x.tolist() for x in np.load("out.npz").values()]


@pytest.mark.parametrize("name", ["bench", "profile"])
def test_a_measured_model_gets_the_seed(command, name):
    with mock.patch.object(oarlock, "load", side_effect=oarlock.load) as load:
        assert command(name, "m.pdmodel", "--input", "in/a.npz", "--device", "reference", "--seed", 7).status == 0
    assert load.call_args.kwargs["seed"] == 7


def test_each_file_of_a_batch_starts_from_the_seed(command):
    command("batch", "m.pdmodel", "in", "out", "--seed", 7)
    os.remove("out/c.npz")
    assert command("batch", "m.pdmodel", "in", "out", "--seed", 7, "--json").report["written"] == 1
    assert outputs("out") == [first_sample(7)] * 3


def test_outputs_of_another_seed_are_made_again(command):
    jobs = [[], [], ["--seed", 0], ["--seed", 0], ["--seed", 1], []]
    written = [command("batch", "m.pdmodel", "in", "out", "--json", *flags).report["written"] for flags in jobs]
    assert written == [3, 0, 3, 0, 3, 3]


def test_a_batch_without_a_seed_takes_a_new_one(command):
    for folder in ("first", "second"):
        command("batch", "m.pdmodel", "in", folder)
    assert outputs("first") == outputs("first")[:1] * 3 != outputs("second")
