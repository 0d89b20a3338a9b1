"""The commands, on image files and folders."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.api.classifier import MODEL
from tests.docs.test_docs import blocks
from tests.images.pictures import CLASSIFIER, DETECTOR, save
from tests.images.programs import echo_file

FREE = (-1, 3, -1, -1)


@pytest.fixture
def oarlock(command):
    """Takes a command line. Its folder holds the two models, a photograph, and a folder of them by class."""
    shutil.copytree(CLASSIFIER, "classifier")
    shutil.copytree(DETECTOR, "detector")
    save("photo.png", "#f00", "#00c")
    for n in range(3):
        save(f"photos/sky/{n}.JPG", f"#0{n}f", size=(30 + n, 40))
        save(f"photos/wine/old/{n}.png", f"#f{n}0")
    return lambda line: command(*shlex.split(line))


def test_the_examples_in_the_docs_run(oarlock):
    Path("names.txt").write_text("a\nb\nc\n")
    for line in blocks("docs/images.md", "console").splitlines():
        assert oarlock(line.removeprefix("$ oarlock ")).status == 0, line


def test_run_names_the_best_classes(oarlock):
    save("leaf.PNG", "#0f0")
    assert (
        oarlock("run classifier leaf.PNG --top 2").out == "score  class  name\n0.965      1  green\n0.018      0  red\n"
    )
    report = oarlock("run classifier leaf.PNG --threshold 0.5 --json").report
    assert report["classes"] == [{"class": 1, "name": "green", "score": report["outputs"][0]["values"][0][1]}]


def test_options_replace_the_steps_and_the_names(oarlock):
    Path("names.txt").write_text("first\x1b[2J\nb\nc\n")
    line = "run classifier photos/sky/0.JPG --prepare 'bgr resize=16 scale=1/255' --top 1"
    assert oarlock(line).out.endswith("0  red\n")
    assert oarlock(f"{line} --labels names.txt").out.endswith("0  first\\x1b[2J\n")


def test_classes_without_names_are_shown_by_number(oarlock):
    os.remove("classifier/inference.yml")
    os.remove("detector/infer_cfg.yml")
    options = "photo.png --top 1 --prepare 'rgb scale=1/255 resize"
    assert oarlock(f"run classifier {options}=16'").out.split() == ["score", "class", "0.554", "0"]
    assert oarlock(f"run detector {options}=32' --draw a.jpg").out.split()[-6:] == ["1.000", "0", "0", "30", "40", "0"]


def test_run_shows_text(oarlock):
    Path("line.pdmodel").write_bytes(echo_file(x=(1, -1, 3)))  # Each pixel's strongest channel is a class.
    Path("inference.yml").write_text("PostProcess: {name: CTCLabelDecode, character_dict: [g, b]}")
    line = f"run line.pdmodel {save('line.png', '#00f', '#f00', '#0f0', size=(1, 6))} --prepare 'rgb scale=1/255'"
    assert oarlock(line).out == "score  text\n1.000  bg\n"
    assert oarlock(f"{line} --json").report["text"] == "bg"


def test_run_gives_boxes_in_the_photographs_own_pixels(oarlock):
    boxes = oarlock("run detector photo.png --json --draw boxes.png").report["boxes"]
    assert [box["name"] for box in boxes] == ["red", "blue"]
    np.testing.assert_allclose([box["box"] for box in boxes], [[0, 0, 30, 40], [30, 0, 60, 40]], atol=1e-4)
    is_drawn = (np.asarray(Image.open("boxes.png")) != np.asarray(Image.open("photo.png"))).any(2)
    assert is_drawn[:, [0, 30]].all() and not is_drawn[25:, 2:28].any()

    assert oarlock("run detector photo.png --threshold 0.9").out.splitlines()[1:] == [
        "1.000     0    0     30      40      0  red"
    ]
    assert oarlock(f"run detector {save('dim.png', '#800')}").out == "no boxes above the threshold\n"


def test_run_takes_a_folder_and_goes_on_after_a_bad_image(oarlock):
    Path("photos/sky/1.JPG").write_text("not yet downloaded")
    done = oarlock("run classifier photos photo.png --json")
    report = json.loads(done.out)
    assert [x["classes"][0]["name"] for x in report["images"]] == ["blue"] * 2 + ["red"] * 4
    assert done.status == 1 and [Path(x["file"]).name for x in report["failed"]] == ["1.JPG"] and "1.JPG" in done.err
    assert oarlock("run classifier photos/wine --top 1").out.count("0  red\n") == 3


def test_images_and_arrays_fill_several_inputs(oarlock):
    Path("pair.pdmodel").write_bytes(echo_file(left=FREE, gain=(1,), right=FREE))
    np.save("gain.npy", np.float32([7]))
    line = f"run pair.pdmodel right={save('r.png', '#001')} gain.npy left=photo.png --prepare 'rgb scale=1'"
    assert oarlock(f"{line} -o out.npz").status == 0
    assert [x.max() for x in np.load("out.npz").values()] == [255, 7, 17]
    assert "could take the image" in oarlock("run pair.pdmodel photo.png --prepare imagenet").err
    assert "different numbers of images" in oarlock(f"{line} left=r.png").err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run detector photo.png --draw photo.png", 1, "would replace photo.png"),
        ("run detector photo.png -o detector/infer_cfg.yml", 1, "would replace"),
        ("run detector photo.png -o a.png --draw ./a.png", 2, "the same file"),
        ("run detector photo.png --draw a.txt", 1, "must end in .png"),
        ("run detector photo.png scale_factor=x.npy", 1, "'scale_factor' is given twice"),
        ("run classifier photo.png --draw a.png", 1, "--draw needs a detector"),
        ("run classifier photos -o a.npz", 2, "it is for one image, not 6"),
        ("run classifier --top 3", 2, "needs an image"),
        ("run classifier absent.jpg", 1, "cannot read absent.jpg"),
        ("run classifier detector", 1, "detector holds no images"),
        ("run classifier photo.png --labels photo.png", 1, "is not UTF-8 text"),
        ("bench classifier --prepare imagenet", 2, "needs an image"),
        ("profile classifier --input photos --trace photos/sky/2.JPG", 1, "would replace"),
        ("quantize classifier photos -o classifier/inference.yml", 1, "would replace"),
        ("finetune classifier --feed photos --steps 1", 2, "needs --batch-size"),
        ("finetune classifier --feed photos --steps 1 --batch-size 2 --loss l1", 2, "takes cross_entropy"),
        ("finetune classifier --feed photos/sky --steps 1 --batch-size 2", 1, "0.JPG has no class"),
        ("finetune classifier --feed photos/wine --steps 1 --batch-size 2", 1, "only one class"),
        ("finetune classifier --feed photos --eval photos/wine --steps 1 --batch-size 2", 1, "none of the classes"),
        ("finetune classifier --feed photos --steps 1 --batch-size 2 -o photos/sky/0.JPG", 1, "would replace"),
    ],
)
def test_a_wrong_command_changes_no_file(oarlock, line, status, message):
    def files():
        return {file: file.read_bytes() for file in Path().rglob("*.*")}

    np.save("x.npy", np.ones((1, 2), np.float32))
    before, done = files(), oarlock(line)
    assert done.status == status and message in done.err, done.err
    assert files() == before


def test_bench_and_profile_take_images(oarlock):
    report = oarlock("bench detector 8 0 --input photos --json").report
    assert report["inputs"] == {"image": [1, 3, 32, 32], "scale_factor": [1, 2]} and len(report["step_seconds"]) == 8
    done = oarlock("profile classifier --input photos --repeats 1")
    assert done.status == 0 and "the first of 6 images" in done.err


def test_a_batch_is_done_again_when_its_preparation_changes(oarlock):
    def counts(options=""):
        report = oarlock(f"batch classifier photos out --json {options}").report
        return report["written"], report["skipped"]

    assert [counts(), counts()] == [(6, 0), (0, 6)]
    (expected,) = oarlock("run classifier photos/sky/1.JPG --json").report["outputs"]
    assert np.load("out/sky/1.npz")[expected["name"]].tolist() == expected["values"]

    settings = Path("classifier/inference.yml")
    settings.write_text(settings.read_text().replace("green", "lime"))
    assert counts() == (0, 6)
    settings.write_text(settings.read_text().replace("20", "21"))
    assert counts() == (6, 0)
    for words in ("rgb resize=16", "bgr resize=16", "bgr resize=16 filter=area", "bgr resize=16 filter=area mean=1"):
        assert [counts(f"--prepare '{words} scale=1'") for _ in range(2)] == [(6, 0), (0, 6)]


def test_a_folder_with_arrays_is_one_of_arrays_unless_prepare_is_given(oarlock):
    np.save("photos/x.npy", np.ones((1, 3, 16, 16), np.float32))
    done = oarlock("batch classifier photos out --json")
    assert done.report["written"] == 1 and "its images are left out" in done.err
    assert oarlock("batch classifier photos out --json --prepare classifier/inference.yml").report["written"] == 6


def test_a_batch_that_cannot_be_prepared_stops_before_any_work(oarlock):
    os.remove("classifier/inference.yml")
    Path("more.pdmodel").write_bytes(echo_file(x=FREE, gain=(1,)))
    assert "nothing says how to prepare" in oarlock("batch classifier photos out").err
    assert "also takes ['gain']" in oarlock("batch more.pdmodel photos out --prepare imagenet").err
    assert not os.path.exists("out")


def test_quantize_takes_images(oarlock):
    assert oarlock("quantize classifier photos -o recipe.json --json").report["samples"] == 6
    assert oarlock("run classifier photo.png --precision recipe.json --json").report["classes"][0]["name"] == "red"


TUNING = "finetune classifier --feed photos --eval photos --batch-size 4 --steps 40 --learning-rate 0.3 --seed 0 --json"


def test_finetune_learns_new_classes_and_run_knows_their_names(oarlock):
    done = oarlock(f"{TUNING} -o tuned.pdiparams")
    assert [x["values"]["accuracy"] for x in done.report["evaluations"]] == [0, 1]
    assert "2 new classes: 0 sky, 1 wine" in done.err
    report = oarlock("run classifier photos --params tuned.pdiparams --json").report
    assert [x["classes"][0]["name"] for x in report["images"]] == ["sky"] * 3 + ["wine"] * 3


@pytest.mark.parametrize(
    ("sky", "wine", "options"), [("blue", "red", ""), ("sky", "wine", "--labels names.txt"), ("2", "0", "")]
)
def test_finetune_keeps_the_numbers_of_classes_that_have_them(oarlock, sky, wine, options):
    Path("names.txt").write_text("wine\ngrass\nsky\n")
    os.rename("photos/sky", f"photos/{sky}")
    os.rename("photos/wine", f"photos/{wine}")
    assert oarlock(f"{TUNING} --steps 0 {options}").report["evaluations"][0]["values"]["accuracy"] == 1


def test_finetune_refuses_classes_that_do_not_fit(oarlock):
    Path("names.txt").write_text("wine\ngrass\nsea\n")
    assert "'sky' is not one of the classes in names.txt" in oarlock(f"{TUNING} --labels names.txt").err
    assert "would replace" in oarlock(f"{TUNING} -o {shutil.copy('names.txt', 'a.labels.txt')[0]}.pdiparams").err
    save("photos/a/0.png", "#000")
    save("photos/b/0.png", "#000")
    assert "4 classes, but the model has only 3" in oarlock(TUNING).err


def test_only_images_need_the_extra(oarlock):
    def without_pillow(*arguments):
        code = "import sys; sys.modules['PIL'] = sys.modules['yaml'] = None; from oarlock.cli import main; main()"
        return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)

    assert without_pillow("run", MODEL, "--device", "reference").returncode == 0
    assert "its `images` extra" in without_pillow("run", "classifier", "photo.png", "--device", "reference").stderr
