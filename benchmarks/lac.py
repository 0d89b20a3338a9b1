"""Races the three trained taggers of LAC 2.1.2 against Paddle 2.6, on single sentences and on batches.

The sentences are cut from the Chinese text of LAC's own README, at new places and lengths for every call. Each engine
has a process of its own, which is stopped while another takes its turn. Paddle runs in each of its settings, and the
fastest counts. The exit status is 1 if any tag differs from Paddle's.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

from folder import HERE, python_of
from turns import Died, Worker

MODELS = ["seg", "lac", "rank"]
SHORTEST, LONGEST = 5, 60  # Characters in a sentence.
PARTS_OF_SPEECH = 49  # The ranker takes one for each character.


def unpack(archive, python, into):
    if archive is None:
        download = [python, "-m", "pip", "download", "--no-deps", "--quiet", "--dest", into, "LAC==2.1.2"]
        (pins := into / "pins.txt").write_text("setuptools<80")  # LAC's setup.py imports pkg_resources.
        subprocess.run(
            download, check=True, env=os.environ | {"PIP_CONSTRAINT": str(pins), "PIP_BUILD_CONSTRAINT": str(pins)}
        )
        (archive,) = into.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(into, filter="data")
    return into / "LAC-2.1.2"


def text_as_ids(source, model):
    lines = (source / "LAC" / f"{model}_model" / "conf" / "word.dic").read_text("utf-8").split("\n")
    ids = {word: int(number) for number, _, word in (line.partition("\t") for line in lines if line)}
    return [ids[letter] for letter in (source / "README.md").read_text("utf-8") if letter in ids and ord(letter) > 255]


def request(rng, text, model, sentences):
    """The ids of each input, and their offsets."""
    words, offsets = [], [0]
    for _ in range(sentences):
        start = rng.randrange(len(text) - LONGEST)
        words += text[start : start + rng.randint(SHORTEST, LONGEST)]
        offsets.append(len(words))
    return [words, *[[rng.randrange(PARTS_OF_SPEECH) for _ in words]] * (model == "rank")], offsets


def start_engines(stack, folder, path, threads):
    def start(python, engine, count):
        command = [python, HERE / "lac_worker.py", engine, path, str(count)]
        worker = Worker(stack, command, dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(count)))
        worker.listen()
        return worker

    engines = {"oarlock": start(sys.executable, "oarlock", threads)}
    for engine in ("paddle", "paddle+onednn"):
        for count in dict.fromkeys([1, threads]):
            engines[f"{engine} on {count}"] = start(python_of(folder, "paddle2"), engine, count)
    return engines


def race(engines, rounds):
    """Each engine's mean seconds a call in every round but the first, and how many of oarlock's tags are wrong."""
    seconds, wrong = {name: [] for name in engines}, 0
    for requests in rounds:
        replies = {name: worker.ask(requests) for name, worker in engines.items()}
        ours, theirs = (replies[name]["tags"] for name in ("oarlock", "paddle on 1"))
        wrong += sum(a != b for a, b in zip(ours, theirs, strict=True))
        for name, reply in replies.items():
            seconds[name].append(reply["seconds"] / len(requests))
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that prepare.py filled")
    parser.add_argument("--archive", type=Path, help="LAC-2.1.2.tar.gz, which is otherwise downloaded")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 64], help="sentences in a call")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="after one that warms up")
    parser.add_argument("--sentences", type=int, default=640, help="in a round")
    parser.add_argument("--all", action="store_true", help="show each of Paddle's settings")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds, arguments.sentences, *arguments.batches) < 1:
        parser.error("--batches, --threads, --rounds and --sentences must be at least 1")

    rng, has_failed = random.Random(0), False
    with tempfile.TemporaryDirectory() as scratch:
        source = unpack(arguments.archive, python_of(arguments.folder, "paddle2"), Path(scratch))
        print(
            f"{'model':6}{'batch':>6}{'oarlock ms':>12}{'Paddle ms':>12}{'speed':>7}{'wrong tags':>12}  Paddle's best"
        )
        for model in arguments.models:
            text, path = text_as_ids(source, model), source / "LAC" / f"{model}_model" / "model"
            with ExitStack() as stack:
                engines = start_engines(stack, arguments.folder, path, arguments.threads)
                for batch in arguments.batches:
                    calls = range(max(arguments.sentences // batch, 1))
                    rounds = ([request(rng, text, model, batch) for _ in calls] for _ in range(1 + arguments.rounds))
                    seconds, wrong = race(engines, rounds)
                    ours, best = seconds.pop("oarlock"), min(seconds, key=seconds.get)
                    times = f"{ours * 1e3:12.3f}{seconds[best] * 1e3:12.3f}{seconds[best] / ours:7.2f}"
                    others = json.dumps({name: round(x * 1e3, 3) for name, x in seconds.items()}) * arguments.all
                    print(f"{model:6}{batch:6}{times}{wrong:12}  {best} {others}", flush=True)
                    has_failed |= wrong > 0
    return int(has_failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Died as death:
        sys.exit(f"an engine failed with {death}:\n{death.log}")
