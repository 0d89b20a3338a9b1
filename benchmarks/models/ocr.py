"""ocr.py WHEELS OUT: copies the trained PP-OCRv4 models, and records Paddle's answers on drawn text."""

import shutil
import sys
from pathlib import Path

import numpy as np
import paddle
from PIL import Image, ImageDraw, ImageFont
from recording import record

SHAPES = {"det": (1, 3, 736, 736), "rec": (6, 3, 48, 320), "cls": (6, 3, 48, 192)}  # PaddleOCR's defaults.
LINE = 48


def page(rng, height, width):
    image = Image.new("L", (width, height), 255)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(30)
    for top in range(0, height - LINE + 1, LINE):
        pen.text((4, top + 6), "".join(rng.choice(list("abcdefghiklmnoprstu0123456789     "), 40)), 0, font)
    return np.stack([np.asarray(image, "float32") * (2 / 255) - 1] * 3)


def main(wheels, out):
    paddle.enable_static()
    rng, executor = np.random.default_rng(0), paddle.static.Executor(paddle.CPUPlace())
    for task, (batch, _, height, width) in SHAPES.items():
        prefix = out / f"ocr-{task}"
        for pattern in (f"*paddle/models/*_{task}_*/*.pdmodel", f"*paddle/models/*_{task}_*/*.pdiparams"):
            (file,) = wheels.glob(pattern)
            shutil.copyfile(file, prefix.with_suffix(file.suffix))
        (file,) = wheels.glob(f"*onnxruntime/models/*_{task}_*.onnx")
        shutil.copyfile(file, prefix.with_suffix(".onnx"))
        images = np.stack([page(rng, height, width) for _ in range(batch)])
        with paddle.static.scope_guard(paddle.static.Scope()):
            program, (name,), outputs = paddle.static.load_inference_model(str(prefix), executor)
            record(prefix, [images], executor.run(program, {name: images}, outputs))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
