"""lac_worker.py ENGINE MODEL THREADS REPLIES: one engine with one of LAC's models, for `lac.py`.

It replies on the descriptor REPLIES: once when it has loaded, and then for each list of requests on its input. A call's
time includes giving it arrays and offsets, and getting its tags and their offsets back.
"""

import json
import sys
import time

import numpy as np


def on_oarlock(path, threads):
    import oarlock

    model = oarlock.load(path, threads=threads)

    def tag(inputs, offsets):
        (tags,) = model.predict([oarlock.Packed(x, offsets) for x in inputs])
        return tags.values, tags.offsets

    return tag


def on_paddle(path, threads, onednn):
    from paddle.inference import Config, create_predictor

    config = Config(path)
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if onednn:
        config.enable_mkldnn()
    predictor = create_predictor(config)
    handles = [predictor.get_input_handle(name) for name in predictor.get_input_names()]
    output = predictor.get_output_handle(predictor.get_output_names()[0])

    def tag(inputs, offsets):
        for handle, x in zip(handles, inputs):
            handle.copy_from_cpu(x)
            handle.set_lod([offsets])
        predictor.run()
        return output.copy_to_cpu(), output.lod()[0]

    return tag


def serve(engine, path, threads, replies):
    tag = on_oarlock(path, threads) if engine == "oarlock" else on_paddle(path, threads, engine.endswith("onednn"))
    print("null", file=replies, flush=True)
    for line in sys.stdin:
        requests = [([np.array(ids, np.int64)[:, None] for ids in inputs], cuts) for inputs, cuts in json.loads(line)]
        start = time.perf_counter()
        results = [tag(*request) for request in requests]
        seconds = time.perf_counter() - start
        tags = [number for values, offsets in results for number in (*values.ravel().tolist(), *offsets)]
        print(json.dumps({"seconds": seconds, "tags": tags}), file=replies, flush=True)


if __name__ == "__main__":
    with open(int(sys.argv[4]), "w") as pipe:
        serve(sys.argv[1], sys.argv[2], int(sys.argv[3]), pipe)
