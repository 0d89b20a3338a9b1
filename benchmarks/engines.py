"""How each engine is set up for its best float32 latency. Each function gives one that takes and returns arrays.

They import their engines themselves, since each runs in an environment that has only its own.
"""

import numpy as np

_FREE_SIZES = "ocr-"  # These workloads meet a new size with every image, so no engine may fix their shapes.


def oarlock(model, inputs, threads):
    import oarlock

    return oarlock.load(model, threads=threads).predict


def openvino(model, inputs, threads):
    import openvino

    core = openvino.Core()
    network = core.read_model(model.with_suffix(".onnx"))
    if not model.name.startswith(_FREE_SIZES):
        network.reshape({n: list(array.shape) for n, array in enumerate(inputs)})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda arrays: request.infer(arrays, share_inputs=True).to_tuple()


def onnxruntime(model, inputs, threads):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(model.with_suffix(".onnx")), settings, ["CPUExecutionProvider"])
    names = [argument.name for argument in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays)))


def paddle(model, inputs, threads):
    import paddle.inference

    settings = paddle.inference.Config(str(model), str(model.with_suffix(".pdiparams")))
    settings.set_cpu_math_library_num_threads(threads)
    settings.enable_mkldnn()
    settings.disable_glog_info()
    predictor = paddle.inference.create_predictor(settings)
    sources = [predictor.get_input_handle(name) for name in predictor.get_input_names()]
    results = predictor.get_output_names()

    def predict(arrays):
        for source, array in zip(sources, arrays):
            source.copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in results]

    return predict


def mindspore(model, inputs, threads):
    import mindspore

    mindspore.set_context(device_target="CPU", mode=mindspore.GRAPH_MODE, runtime_num_threads=threads)
    network = mindspore.nn.GraphCell(mindspore.load(str(model)))
    return lambda arrays: [network(*[mindspore.Tensor(array) for array in arrays]).asnumpy()]


def oarlock_training(model, inputs, threads):
    import oarlock

    executor = oarlock.Executor(*map(oarlock.load_program, (model, model.with_suffix(".startup"))), threads=threads)
    executor.scope.update(np.load(model.with_suffix(".weights.npz")))
    return lambda arrays: executor.run(_feed(arrays), ["loss"])


def paddle_training(model, inputs, threads):
    import paddle
    from paddle import static

    paddle.enable_static()
    paddle.base.core.set_num_threads(threads)
    main, startup = (static.Program.parse_from_string(f.read_bytes()) for f in (model, model.with_suffix(".startup")))
    executor = static.Executor(paddle.CPUPlace())
    executor.run(startup)
    for name, weight in np.load(model.with_suffix(".weights.npz")).items():
        static.global_scope().find_var(name).get_tensor().set(weight, paddle.CPUPlace())
    return lambda arrays: executor.run(main, _feed(arrays), ["loss"], use_program_cache=True)


def _feed(arrays):
    return {f"i{n}": array for n, array in enumerate(arrays)}


INFERENCE = {
    "oarlock": oarlock,
    "openvino": openvino,
    "onnxruntime": onnxruntime,
    "paddle2": paddle,
    "paddle3": paddle,
    "mindspore": mindspore,
}
TRAINING = {"oarlock": oarlock_training, "paddle2": paddle_training, "paddle3": paddle_training}
