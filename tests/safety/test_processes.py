"""Forks, signals and exits. Each test has a process of its own."""

import os

import pytest

from tests.safety.models import finish, start

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


@posix
def test_children_work_whatever_the_parents_threads_were_doing():
    script = """
        import itertools, signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork beside a thread.
        model, done = oarlock.load(PROGRAM, PARAMS, threads=2), threading.Event()
        wanted = check(model)

        def repeat(work):
            while not done.is_set():
                work()

        x, sizes = rows(300), itertools.cycle(range(1, 300))
        chores = [lambda: model.predict(x[: next(sizes)]), lambda: oarlock.load(PROGRAM, PARAMS, threads=2).predict(x)]
        threads = [threading.Thread(target=repeat, args=[chore]) for chore in chores]
        for thread in threads:
            thread.start()
        for _ in range(12):
            if not (child := os.fork()):
                signal.alarm(60)
                results = [m.predict(rows(150))[0] for m in (model, oarlock.load(PROGRAM, PARAMS, threads=2))]
                os._exit(int(threading.active_count() != 2 or any((y != wanted).any() for y in results)))
            print(os.waitpid(child, 0)[1], end="")
        done.set()
    """
    assert finish(start(script)) == "0" * 12


def test_a_spawned_child_works():
    script = """
        import multiprocessing
        model = oarlock.load(PROGRAM, PARAMS, threads=2)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(np.array_equal(check(model), pool.apply(check, [model])))
    """
    assert finish(start(script)) == "True\n"


@posix
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_an_endless_loop_can_be_interrupted(device):
    script = f"""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        endless = oarlock.load(ENDLESS, device={device!r}, threads=2)
        for delay in [0.5, *np.linspace(0.001, 0.01, 30)]:
            try:
                signal.setitimer(signal.ITIMER_REAL, delay, 1)  # Again each second: a finaliser may swallow one.
                endless.predict(np.ones((256, 256)))
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                print(end="i")
        check(oarlock.load(PROGRAM, PARAMS, threads=2))
    """
    assert finish(start(script)) == "i" * 31


@posix
@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_stretch_of_kernels_can_be_interrupted(threads):
    """Left alone, the run would take far longer than `finish` waits."""
    script = f"""
        import signal, threading
        names = ["x", *[f"t{{n}}" for n in range(999)], "y"]
        products = [op("matmul_v2", {{"X": a, "Y": "x"}}, {{"Out": b}}) for a, b in zip(names, names[1:])]
        model = oarlock.load(inference([variable(name, (6000, 6000)) for name in names], products), threads={threads})
        pool, main = model._session.devices[0]._pool, threading.get_ident()
        lead, ctrl_c = pool._lead, threading.Timer(0.1, signal.pthread_kill, [main, signal.SIGINT])
        pool._lead = lambda *given: (ctrl_c.start(), lead(*given))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            model.predict(np.zeros((6000, 6000), np.float32))
        except KeyboardInterrupt:
            pool._lead = lead
            while pool.runs_in_flight:
                threading.Event().wait(0.01)
            print(check(oarlock.load(PROGRAM, PARAMS, threads=2)).shape)
    """
    assert finish(start(script)) == "(150, 192)\n"


def test_a_process_can_end_while_daemon_threads_predict():
    script = """
        import atexit, threading
        atexit.register(lambda: print(check(model).shape))  # Runs after oarlock's workers have ended.
        model, busy = oarlock.load(PROGRAM, PARAMS, threads=2), threading.Barrier(3)

        def serve(model, x=rows(3000)):
            model.predict(x)
            busy.wait()
            while True:
                model.predict(x)

        for threads in (1, 2):
            threading.Thread(target=serve, args=[oarlock.load(PROGRAM, PARAMS, threads=threads)], daemon=True).start()
        busy.wait()
    """
    assert finish(start(script)) == "(150, 192)\n"


@posix
def test_the_hosts_settings_stay_as_they_were(tmp_path):
    script = """
        import gc, locale, logging, signal, threading, warnings
        import llvmlite.binding  # Importing a package may add a filter of its own warnings.

        def settings():
            status = Path("/proc/self/status")  # It shows handlers that were set from C, too.
            lines = status.read_text().splitlines() if status.exists() else []
            masks = [int(line.split()[1], 16) % 2**31 for line in lines if line.startswith(("SigCgt", "SigIgn"))]
            signals = [signal.getsignal(n) for n in signal.valid_signals()], signal.pthread_sigmask(0, []), masks
            logs = logging.root.level, logging.root.handlers[:], logging.root.manager.disable, warnings.filters[:]
            limits = sys.getrecursionlimit(), sys.getswitchinterval(), gc.isenabled(), gc.get_threshold()
            hooks = sys.excepthook, threading.excepthook, sys.stdout, sys.stderr
            numpy = np.geterr(), np.random.get_state()[1].tolist()
            return signals, logs, limits, hooks, numpy, dict(os.environ), locale.setlocale(locale.LC_ALL)

        before = settings()
        check(oarlock.load(PROGRAM, PARAMS, threads=2))
        print([(old, new) for old, new in zip(before, settings()) if old != new])
    """
    assert finish(start(script, OARLOCK_CACHE_DIR=str(tmp_path))) == "[]\n"


def test_nothing_needs_the_calls_of_linux_or_posix(tmp_path):
    script = f"""
        import platformdirs  # It has its own code for each system.
        for name in "sched_getaffinity register_at_fork fork preadv pread getuid geteuid".split():
            vars(os).pop(name, None)
        for name in [name for name in sys.modules if name.startswith("oarlock")]:
            del sys.modules[name]
        sys.modules.update(resource=None, fcntl=None)
        import oarlock
        print(check(oarlock.load(save(Path({str(tmp_path)!r})))).shape)
    """
    assert finish(start(script)) == "(150, 192)\n"
