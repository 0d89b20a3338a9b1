"""The workloads of `compare.py`: how each is made, and what its race must allow for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    script: str = ""  # In `models/`, with its arguments. Without one, the model is not made on its own.
    is_onnx: bool = False  # It comes as an ONNX file alone, and ONNX Runtime gives its recorded answer.
    has_free_sizes: bool = False  # In real use every input has a new size, so no engine may fix the shapes.
    has_loop: bool = False
    is_quantised: bool = False
    is_unordered: bool = False  # It gives detections, whose order an engine's habits or its rounding may change.
    trains: bool = False
    openvino_suffix: str = ".onnx"  # It cannot compile every twin, but reads some of those models from Paddle's file.
    without: tuple = ()  # The peers that cannot run it.


GROUPS = {
    "usual": {
        "ocr-det": Workload(has_free_sizes=True),
        "ocr-rec": Workload(has_free_sizes=True),
        "ocr-cls": Workload(has_free_sizes=True),
        "mobilenetv3": Workload("networks.py mobilenetv3"),
        "resnet50": Workload("networks.py resnet50"),
        "vgg16": Workload("networks.py vgg16"),
        "bert": Workload("networks.py bert"),
        "lm-train": Workload("language_model.py", trains=True),
        "sparse-train": Workload("sparse_embedding.py", trains=True),
    },
    "int8": {
        "resnet50-int8": Workload("quantised.py resnet50", is_quantised=True),
        "bert-int8": Workload("quantised.py bert", is_quantised=True, without=("openvino",)),
    },
    "corners": {
        "uvdoc": Workload("uvdoc.py", has_free_sizes=True),
        "hifigan": Workload("hifigan.py", has_free_sizes=True),
        "fastspeech2": Workload("fastspeech2.py", has_free_sizes=True, has_loop=True, openvino_suffix=".pdmodel"),
        "conformer": Workload("conformer.py", has_free_sizes=True),
        "mask-rtdetr": Workload("mask_rtdetr.py", is_unordered=True),
        "picodet": Workload("picodet.py", is_unordered=True, openvino_suffix=".pdmodel"),
    },
    "onnx": {
        "minilm": Workload("published.py minilm", is_onnx=True, has_free_sizes=True),
        "minilm-int8": Workload("published.py minilm-int8", is_onnx=True, has_free_sizes=True, is_quantised=True),
        "piper": Workload("published.py piper", is_onnx=True, has_free_sizes=True),
    },
    "loops": {
        "decoder": Workload("decoders.py decoder", has_loop=True, without=("openvino",)),
        "decoder-counted": Workload("decoders.py decoder-counted", has_loop=True, without=("openvino",)),
        "decoder-step": Workload("decoders.py decoder-step", has_free_sizes=True, has_loop=True),
        "beam-search": Workload("decoders.py beam-search", has_loop=True, without=("openvino",)),
        "formula": Workload("formula.py", has_loop=True, without=("openvino",)),
        "table": Workload("table.py", has_loop=True, openvino_suffix=".pdmodel"),
        "tensor-array": Workload(
            "tensor_array.py", has_loop=True, openvino_suffix=".pdmodel", without=("onnxruntime",)
        ),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
