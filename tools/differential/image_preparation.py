"""Records what Paddle's own tools make of some pictures, for tests/images/test_exported.py.

    python tools/differential/image_preparation.py PADDLEDETECTION_CLONE

It needs paddlepaddle, paddlex, paddleclas, paddleocr 2 and OpenCV. The record was made with 3.2.2, 3.7.2, 2.6.0, 2.10.0
and 4.10. Of each prepared picture it keeps the shape, and evenly spread values.
"""

import copy
import importlib.util
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import yaml

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from tests.images.pictures import FIXTURES, SIZES, picture, spread  # noqa: E402


def module_at(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def leave_out(*modules):
    """These need much that preparing a picture does not."""
    sys.modules.update({name: mock.Mock(__spec__=None, __path__=[]) for name in modules})


def folder_of(package):
    return Path(importlib.util.find_spec(package).origin).parent


def paddledetection(config, file):
    leave_out("imgaug", "imgaug.augmenters", "keypoint_preprocess")
    tool = module_at(Path(sys.argv[1], "deploy/python/preprocess.py"))
    image, info = tool.preprocess(file, [getattr(tool, step.pop("type"))(**step) for step in config["Preprocess"]])
    return {"image": image, "im_shape": info["im_shape"], "scale_factor": info["scale_factor"]}


def paddleclas(config, file):
    leave_out("paddleclas.deploy.python.det_preprocess")
    tool = module_at(folder_of("paddleclas") / "deploy/python/preprocess.py")
    image = cv2.imread(file)[:, :, ::-1]
    for name, settings in listed(config):
        image = getattr(tool, name)(**settings)(image)
    return {"image": image}


def paddleocr(config, file):
    sys.path.append(str(folder_of("paddleocr")))
    leave_out("ppocr.data", "ppocr.data.imaug")
    sys.modules["ppocr.data.imaug"].__path__ = [str(folder_of("paddleocr") / "ppocr/data/imaug")]
    modules = [importlib.import_module(f"ppocr.data.imaug.{x}") for x in ("operators", "rec_img_aug", "table_ops")]
    data = {"image": Path(file).read_bytes(), "bboxes": np.zeros((1, 4))}
    for name, settings in listed(config):
        if name != "KeepKeys" and not name.endswith("Encode"):
            data = next(getattr(module, name) for module in modules if hasattr(module, name))(**settings)(data)
    return {"image": data["image"]}


class Fed(Exception):
    """Stops a PaddleX predictor where it would run its model."""


def paddlex(config, file, task, name):
    predictor = getattr(importlib.import_module(f"paddlex.inference.models.{task}.predictor"), name)

    def without_a_model(self, *arguments, **settings):
        pass

    def runner(self, x):
        raise Fed(x)

    given = {"config": config, "model_name": config["Global"]["model_name"], "runner": runner, "get_vis_font": str}
    with mock.patch.object(predictor.__mro__[1], "__init__", without_a_model):
        try:
            type(name, (predictor,), given)().process(mock.Mock(instances=[file]))
        except Fed as fed:
            arrays = [x[0] for x in fed.args[0]]
    return dict(zip(["im_shape", "image", "scale_factor"] if len(arrays) == 3 else ["image"], arrays))


def listed(config):
    return [(name, settings or {}) for step in config["PreProcess"]["transform_ops"] for name, settings in step.items()]


TOOLS = {
    "paddledetection": paddledetection,
    "paddleclas": paddleclas,
    "paddleocr": paddleocr,
    "paddlex_classes": lambda *given: paddlex(*given, "image_classification", "ClasRunnerPredictor"),
    "paddlex_boxes": lambda *given: paddlex(*given, "object_detection", "DetRunnerPredictor"),
    "paddlex_pages": lambda *given: paddlex(*given, "text_detection", "TextDetRunnerPredictor"),
    "paddlex_lines": lambda *given: paddlex(*given, "text_recognition", "TextRecRunnerPredictor"),
    "paddlex_tables": lambda *given: paddlex(*given, "table_structure_recognition", "TableRunnerPredictor"),
}


def main():
    record = {}
    cases = yaml.safe_load((FIXTURES / "exports.yml").read_text())
    with tempfile.TemporaryDirectory() as folder:
        for number, size in enumerate(SIZES):
            cv2.imwrite(file := f"{folder}/{number}.png", picture(*size)[..., ::-1])
            for case, config in cases.items():
                feed = TOOLS[case.split()[0]](copy.deepcopy(config), file)
                image = feed.pop("image")
                feed |= {"shape": image.shape, "image": spread(image).astype(np.float32)}
                record |= {f"{case} {number} {name}": array for name, array in feed.items()}
    np.savez_compressed(FIXTURES / "prepared.npz", **record)


if __name__ == "__main__":
    main()
