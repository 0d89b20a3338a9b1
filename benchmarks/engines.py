"""How each engine is set up for its best speed.

An inference engine loads a model once, and gives a function that makes a `predict` for each calling thread. They
import their engines themselves, since each runs in an environment that has only its own.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from workloads import WORKLOADS


@dataclass(frozen=True)
class Setup:
    name: str  # The workload's.
    threads: int  # For all callers together.
    callers: int
    precision: str

    @property
    def workload(self):
        return WORKLOADS[self.name]

    @property
    def threads_each(self):
        """For the engines that do not share their threads out among callers."""
        return max(1, self.threads // self.callers)

    @property
    def is_rough(self):
        return self.precision != "fp32" or self.workload.is_quantised


def oarlock(model, inputs, setup):
    import oarlock

    loaded = oarlock.load(model, threads=setup.threads, precision=setup.precision)
    return lambda: loaded.predict


def openvino(model, inputs, setup):
    import openvino

    core = openvino.Core()
    network = core.read_model(model.with_suffix(setup.workload.openvino_suffix))
    is_twin = setup.workload.openvino_suffix == ".onnx"
    order = slice(None, None, 1 if is_twin else -1)  # It lists a Paddle file's inputs last first.
    if is_twin and not setup.workload.has_free_sizes:  # It cannot compile a Paddle file's loop after a reshape.
        network.reshape({n: list(array.shape) for n, array in enumerate(inputs)})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": setup.threads}
    if setup.callers > 1:
        settings |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": min(setup.callers, setup.threads)}
    if setup.precision == "fp32":  # Its default is bf16, on a CPU that has it.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = core.compile_model(network, "CPU", settings)

    def new_caller():
        request = compiled.create_infer_request()
        return lambda arrays: request.infer(arrays[order], share_inputs=True).to_tuple()

    return new_caller


def onnxruntime(model, inputs, setup):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = setup.threads_each
    settings.add_session_config_entry("session.qdqisint8allowed", "1")  # Paddle's activations are signed.
    session = onnxruntime.InferenceSession(str(model.with_suffix(".onnx")), settings, ["CPUExecutionProvider"])
    names = [argument.name for argument in session.get_inputs()]
    return lambda: lambda arrays: session.run(None, dict(zip(names, arrays)))


def paddle(model, inputs, setup, onednn=True):
    import paddle.inference

    settings = paddle.inference.Config(str(model), str(model.with_suffix(".pdiparams")))
    settings.set_cpu_math_library_num_threads(setup.threads_each)
    settings.disable_glog_info()
    if onednn:
        settings.enable_mkldnn()
    else:
        settings.disable_mkldnn()
    if setup.workload.is_quantised:
        settings.enable_mkldnn_int8()
    if setup.precision == "bf16":
        settings.enable_mkldnn_bfloat16()
    predictors = []

    def new_caller():
        # The original has a caller too. If it were freed, its clones would fail in Paddle 3.
        predictor = predictors[0].clone() if predictors else paddle.inference.create_predictor(settings)
        predictors.append(predictor)
        sources = [predictor.get_input_handle(name) for name in predictor.get_input_names()]
        results = predictor.get_output_names()

        def predict(arrays):
            for source, array in zip(sources, arrays):
                source.copy_from_cpu(array)
            predictor.run()
            return [predictor.get_output_handle(name).copy_to_cpu() for name in results]

        return predict

    return new_caller


def mindspore(model, inputs, setup):
    import mindspore

    mindspore.set_context(device_target="CPU", mode=mindspore.GRAPH_MODE, runtime_num_threads=setup.threads)
    network = mindspore.nn.GraphCell(mindspore.load(str(model)))
    return lambda: lambda arrays: [network(*[mindspore.Tensor(array) for array in arrays]).asnumpy()]


def oarlock_training(model, setup):
    import oarlock

    main, startup = map(oarlock.load_program, (model, model.with_suffix(".startup")))
    executor = oarlock.Executor(main, startup, threads=setup.threads)
    executor.scope.update(np.load(model.with_suffix(".weights.npz")))
    return lambda arrays: executor.run(_feed(arrays), ["loss"])


def paddle_training(model, setup):
    import paddle
    from paddle import static

    paddle.enable_static()
    paddle.base.core.set_num_threads(setup.threads)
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
    "paddle2-plain": partial(paddle, onednn=False),
    "paddle3-plain": partial(paddle, onednn=False),
    "mindspore": mindspore,
}
TRAINING = {"oarlock": oarlock_training, "paddle2": paddle_training, "paddle3": paddle_training}


def can_enter(engine, setup):
    workload = setup.workload
    if workload.trains:
        return engine in TRAINING
    if engine in workload.without or (workload.is_onnx and engine.startswith("paddle")):
        return False
    if engine.endswith("-plain"):  # oneDNN's cost for each new shape can outweigh its kernels, in a loop.
        return workload.has_loop and setup.precision == "fp32"
    if engine == "mindspore":
        return setup.precision == "fp32" and setup.callers == 1
    return engine != "onnxruntime" or setup.precision == "fp32"
