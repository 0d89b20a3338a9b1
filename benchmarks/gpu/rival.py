"""rival.py NAME DEVICE PRECISION RUNS OUT: times PyTorch with cuDNN, in fp16 or bf16, channels-last, as one CUDA graph.

It runs in PyTorch's own environment, and saves its time, its answer, and its answer in true float32.
"""

import sys

import numpy as np
import torch
from networks import NETWORKS
from timing import WARM_UP, median_milliseconds
from torch.nn import functional as F

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def attention(*operands, shape):
    heads = (x.view(shape).transpose(1, 2) for x in operands)
    return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


LAYERS = {
    "add": torch.add,
    "relu": F.relu,
    "gelu": F.gelu,
    "reshape": torch.reshape,
    "conv": lambda x, w, bias, stride, pad: F.conv2d(x, w, bias, stride, pad),
    "dense": lambda x, w, bias: F.linear(x, w.T, bias),
    "max_pool": lambda x, side, stride, pad: F.max_pool2d(x, side, stride, pad),
    "mean_pool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "embed": F.embedding,
    "norm": lambda x, scale, bias: F.layer_norm(x, scale.shape, scale, bias),
    "attention": attention,
}


def converted(x, dtype):
    layout = torch.channels_last if x.ndim == 4 else torch.preserve_format
    return x.to(dtype, memory_format=layout) if x.is_floating_point() else x


def build(net, device, dtype):
    weights = {name: converted(torch.from_numpy(x).to(device), dtype) for name, x in net.weights.items()}
    for kind, _, operands, _ in net.layers:
        if kind == "dense":  # In the order in which nn.Linear keeps them.
            weights[operands[1]] = weights[operands[1]].T.contiguous().T

    def forward(inputs):
        values = weights | {name: converted(x, dtype) for name, x in inputs.items()}
        for kind, result, operands, settings in net.layers:
            values[result] = LAYERS[kind](*(values[name] for name in operands), **settings)
        return values[result].float()

    return forward


def as_graph(forward, arrays, inputs):
    """Like oarlock, it copies through page-locked memory inside the graph."""
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        for _ in range(WARM_UP):
            y = forward(inputs)
    torch.cuda.synchronize()
    pinned, answer = {name: x.cpu().pin_memory() for name, x in inputs.items()}, y.cpu().pin_memory()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for name, x in inputs.items():
            x.copy_(pinned[name], non_blocking=True)
        answer.copy_(forward(inputs), non_blocking=True)

    def predict():
        for name, array in arrays.items():
            pinned[name].numpy()[...] = array
        graph.replay()
        torch.cuda.synchronize()
        return answer.numpy().copy()

    return predict


def description(device):
    if device == "cpu":
        return f"PyTorch {torch.__version__}, the CPU"
    return f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"


def main(name, device, precision, runs, out):
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    net = NETWORKS[name]()
    inputs = {name: torch.from_numpy(x).to(device) for name, x in net.inputs.items()}
    exact = build(net, device, torch.float32)

    def predict():
        return exact(inputs).cpu().numpy()

    wanted = predict()
    if device != "cpu":
        torch.cuda.set_device(device)
        predict = as_graph(build(net, device, DTYPES[precision]), net.inputs, inputs)
    milliseconds = median_milliseconds(predict, int(runs))
    np.savez(out, wanted=wanted, got=predict(), milliseconds=milliseconds, on=description(device))


if __name__ == "__main__":
    main(*sys.argv[1:])
