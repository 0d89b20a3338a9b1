"""A Python environment for each OCR package, none of which has Paddle, and one more that has only Paddle."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_OARLOCK = ["--editable", ROOT]
# RapidOCR 1 asks for the OpenCV that needs a desktop's libraries, and for Python 3.12 at most. It needs neither.
_RAPIDOCR_1_NEEDS = ["opencv-python-headless==5.1.0.95", "pillow", "pyclipper", "pyyaml", "shapely", "six", "tqdm"]
_ALONE = ["--no-deps", "--ignore-requires-python"]

_PIP_CALLS = {
    "rapidocr_paddle": [[*_RAPIDOCR_1_NEEDS, *_OARLOCK], [*_ALONE, "rapidocr_paddle==1.4.5"]],
    "rapidocr": [["rapidocr==3.10.0", *_OARLOCK]],
    "paddleocr2": [["paddleocr==2.10.0", *_OARLOCK]],
    "paddleocr3": [["paddleocr==3.7.0", "paddlex==3.7.2", *_OARLOCK]],
    "rapidocr_onnxruntime": [[*_RAPIDOCR_1_NEEDS, "onnxruntime", *_OARLOCK], [*_ALONE, "rapidocr_onnxruntime==1.4.4"]],
    "paddle": [["paddlepaddle==3.2.2", "setuptools"]],
}


def python_of(folder, name):
    """The interpreter of an environment, which is installed on first use."""
    environment = folder / name
    python, finished = environment / "bin" / "python", environment / "installed"
    if not finished.exists():
        print(f"installing {name}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
        for arguments in _PIP_CALLS[name]:
            if subprocess.run([*pip, *arguments]).returncode:
                sys.exit(f"pip could not install {name}")
        finished.touch()
    return python


def packages_of(folder, name):
    python_of(folder, name)
    return next((folder / name).glob("lib/python*/site-packages"))


def settings_for_paddle(folder, name):
    """Environment variables that add real Paddle to an environment, behind its own packages: nothing else differs."""
    return {"PYTHONPATH": os.pathsep.join(str(packages_of(folder, each)) for each in (name, "paddle"))}


def draw_pages(folder, out, sizes):
    out.mkdir(exist_ok=True)
    subprocess.run(
        [python_of(folder, "rapidocr_paddle"), Path(__file__).with_name("pages.py"), out, *sizes], check=True
    )
