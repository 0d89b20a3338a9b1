"""published.py NAME MODELS: fetches a trained ONNX model from Hugging Face, and records ONNX Runtime's answer."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from recording import record

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "A rainbow is caused by the reflection and refraction of light in drops of water."
PHONEMES = "ɐ ɹˈeɪnboʊ ɪz kˈɔːzd baɪ ðə ɹᵻflˈɛkʃən ænd ɹᵻfɹˈækʃən ʌv lˈaɪt ɪn dɹˈɑːps ʌv wˈɔːɾɚ."  # noqa: RUF001


def minilm(file):
    """The quantised model's error is against float32, as the other quantised workloads' is."""
    tokens = np.array([[101, *np.random.default_rng(0).integers(2000, 20000, 126), 102]], np.int64)
    inputs = [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
    return hf_hub_download(MINILM, file), hf_hub_download(MINILM, "onnx/model.onnx"), inputs


def piper():
    """Both of its noises are 0, so that every engine gives the same sound."""
    numbers = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_text("utf-8"))["phoneme_id_map"]
    phonemes = np.array([[n for symbol in "_".join(f"^{PHONEMES}$") for n in numbers[symbol]]], np.int64)
    model = hf_hub_download(VOICES, VOICE)
    return model, model, [phonemes, np.array([phonemes.size], np.int64), np.array([0, 1, 0], np.float32)]


def main(name, folder):
    files = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}
    model, exact, inputs = minilm(files[name]) if name in files else piper()
    shutil.copyfile(model, Path(folder, f"{name}.onnx"))
    session = onnxruntime.InferenceSession(exact)
    feed = dict(zip((argument.name for argument in session.get_inputs()), inputs))
    record(Path(folder, name), inputs, session.run(None, feed))


if __name__ == "__main__":
    main(*sys.argv[1:])
