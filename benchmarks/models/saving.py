"""What every network with random weights needs: weights of a sane scale, an input, and its three files."""

import numpy as np
import paddle
import paddle2onnx
from paddle import nn
from recording import record

_BATCH_NORMS = (nn.BatchNorm1D, nn.BatchNorm2D)


def randomise(net, rng):
    """Each layer keeps its input's variance. No bias is zero and no scale one, so an engine cannot drop them."""
    for layer in net.sublayers(include_self=True):
        for name, weight in layer.named_parameters(include_sublayers=False):
            noise = rng.standard_normal(weight.shape, "float32")
            if noise.ndim > 1:
                weight.set_value(noise / np.float32(np.sqrt(_fan_in(layer, weight.shape))))
            elif isinstance(layer, _BATCH_NORMS):  # Centred on zero, a deep network would magnify its rounding errors.
                weight.set_value(1 + 0.1 * noise)
            else:
                weight.set_value(np.float32(isinstance(layer, nn.LayerNorm) and name == "weight") + 0.1 * noise)
    return net


def _fan_in(layer, shape):
    if isinstance(layer, nn.Embedding):
        return 1
    if isinstance(layer, nn.Linear):
        return shape[0]
    if isinstance(layer, nn.Conv1DTranspose):  # Its kernel is twice its stride.
        return 2 * shape[0]
    return np.prod(shape[1:])


def rescale(layer, gain, bias):
    """Gives an output layer the spread and the mean that training would have given it."""
    layer.weight.set_value(layer.weight.numpy() * np.float32(gain))
    layer.bias.set_value(np.full(layer.bias.shape, bias, "float32"))


def calibrate(net, *inputs):
    """Gives batch norms true statistics. Without them, activations would overflow or vanish with depth."""
    for layer in net.sublayers():
        if isinstance(layer, _BATCH_NORMS):
            layer._momentum = 0.0
    with paddle.no_grad():
        net(*map(paddle.to_tensor, inputs))


def picture(rng, height, width):
    """One image with detail at several scales, as a photograph has."""
    image = 0
    for cells in (4, 16, 64):
        noise = paddle.to_tensor(rng.standard_normal((1, 3, cells, cells), "float32"))
        image += nn.functional.interpolate(noise, [height, width], mode="bilinear").numpy()
    return image


def save(net, prefix, inputs, free=None, twin=True):
    """Exports `net`, records what Paddle gets from the file, and converts the file to ONNX.

    `inputs` are arrays by name, and `free` has the axes of each that the file leaves open.
    """
    specs = [
        paddle.static.InputSpec(
            [None if axis in (free or {}).get(name, ()) else size for axis, size in enumerate(x.shape)], x.dtype, name
        )
        for name, x in inputs.items()
    ]
    net.eval()
    paddle.jit.save(net, prefix, specs)
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, names, outputs = paddle.static.load_inference_model(prefix, executor)
    record(prefix, [inputs[name] for name in names], executor.run(program, inputs, outputs))
    if twin:
        write_twin(prefix)


def write_twin(prefix):
    paddle2onnx.export(f"{prefix}.pdmodel", f"{prefix}.pdiparams", f"{prefix}.onnx", opset_version=17)
