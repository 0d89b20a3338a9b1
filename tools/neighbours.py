"""Checks that oarlock, PyTorch and OpenCV leave each other alone in one process, whichever is imported first.

    python -m tools.neighbours

Run it in an environment of its own, which has oarlock, torch and opencv-python-headless.
"""

import importlib
import logging
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

ORDERS = ["oarlock torch cv2", "cv2 torch oarlock"]


def check(order: list[str]) -> None:
    for name in order:
        importlib.import_module(name.replace("oarlock", "oarlock.backends.cpu"))
    import cv2
    import numpy as np
    import torch

    import oarlock
    from tests.safety import models

    def flushes_denormals() -> bool:
        return (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) == 0

    def settings() -> tuple[object, ...]:
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        threads = torch.get_num_threads(), cv2.getNumThreads()
        return handlers, threads, logging.root.level, logging.root.handlers[:], flushes_denormals()

    x = models.rows(300)
    others = [lambda: (torch.from_numpy(x) @ torch.from_numpy(x).T).numpy(), lambda: cv2.GaussianBlur(x, (9, 9), 2)]
    wanted = [work() for work in others]
    for flush in (True, False):
        torch.set_flush_denormal(flush)
        before = settings()
        model = oarlock.load(models.PROGRAM, models.PARAMS, threads=2)
        y = models.check(model, 300)
        assert settings() == before and flushes_denormals() == flush
    jobs = [*others, lambda: model.predict(x)[0]]
    with ThreadPoolExecutor(3) as pool:
        for results, want in zip(pool.map(lambda job: [job() for _ in range(50)], jobs), [*wanted, y]):
            for got in results:
                np.testing.assert_array_equal(got, want)
    print(f"{', '.join(order)}: passed, with PyTorch {torch.__version__} and OpenCV {cv2.__version__}")


if __name__ == "__main__":
    if sys.argv[1:]:
        check(sys.argv[1:])
    else:
        sys.exit(max(abs(subprocess.call([sys.executable, "-m", __spec__.name, *x.split()])) for x in ORDERS))
