"""ocr_worker.py PACKAGE THREADS REPLIES: one RapidOCR, for `ocr_pages.py`.

It replies on the descriptor REPLIES: once when it has loaded, and then for each list of pages on its input.
"""

import importlib
import json
import sys
import time

from folder import memory

THREADS_OPTION = {"rapidocr_paddle": "cpu_math_library_num_threads", "rapidocr_onnxruntime": "intra_op_num_threads"}


def serve(package, threads, replies):
    ocr = importlib.import_module(package).RapidOCR(**{THREADS_OPTION[package]: threads})
    seconds = {}

    def timed(stage, function):
        def call(argument):
            start = time.perf_counter()
            result = function(argument)
            seconds[stage] += time.perf_counter() - start
            return result

        return call

    ocr.text_det.infer = timed("det", ocr.text_det.infer)
    ocr.text_cls.infer = timed("cls", ocr.text_cls.infer)
    ocr.text_rec.session = timed("rec", ocr.text_rec.session)
    read = timed("page", ocr)

    print("null", file=replies, flush=True)
    for request in sys.stdin:
        seconds.update(page=0.0, det=0.0, cls=0.0, rec=0.0)
        pages = [[text for _, text, _ in read(path)[0] or ()] for path in json.loads(request)]
        print(json.dumps({"seconds": seconds, "pages": pages, "peak_bytes": memory("VmHWM")}), file=replies, flush=True)


if __name__ == "__main__":
    with open(int(sys.argv[3]), "w") as pipe:
        serve(sys.argv[1], int(sys.argv[2]), pipe)
