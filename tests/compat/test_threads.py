"""Threads and asyncio tasks that share a predictor get their own request's result, or an error."""

import asyncio
import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.compat.inference import Config, create_predictor, mailbox
from tests.importers import paddle_programs as programs

WARM_UP = -1


class Service:
    """A predictor for `y = x + offset`. A request is a number, which its result repeats."""

    def __init__(self, predictor):
        self.predictor = predictor
        self.x, self.offset = map(predictor.get_input_handle, ["x", "offset"])
        self.y = predictor.get_output_handle("y")

    def feed(self, request):
        self.x.reshape([1])
        self.x.copy_from_cpu(np.array([request * 3], "float32"))
        self.offset.copy_from_cpu(np.array([request * -2], "float32"))

    def run(self):
        self.predictor.run()

    def fetch(self):
        return self.y.copy_to_cpu().item()

    def feed_and_run(self, request):
        self.feed(request), self.run()

    def serve(self, request):
        self.feed_and_run(request)
        return self.fetch()


@pytest.fixture(scope="module")
def predictor():
    add = programs.op("elementwise_add", {"X": "x", "Y": "offset"}, {"Out": "y"})
    variables = [programs.variable(name, (-1,)) for name in ("x", "offset", "y")]
    feed_offset = programs.op("feed", {}, {"Out": "offset"}, col=1)
    program, config = programs.inference(variables, [feed_offset, add]), Config()
    config.set_model_buffer(program, len(program), b"", 0)
    return create_predictor(config)


@pytest.fixture
def service(predictor):
    return Service(predictor.clone())


@pytest.fixture
def impatient(monkeypatch):
    """For tests in which no other thread is about to act."""
    monkeypatch.setattr(mailbox, "_PATIENCE_SECONDS", 0)


@pytest.fixture
def workers():
    """Two functions, each of which makes a call on a thread of its own that it reuses."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield [lambda *call, pool=pool: pool.submit(*call).result() for pool in (first, second)]


def here(function, *arguments):
    return function(*arguments)


def on_a_new_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start(), thread.join()


def in_executor(*call):
    return asyncio.get_running_loop().run_in_executor(None, *call)


def refused(words="cannot tell which"):
    return pytest.raises(oarlock.InputError, match=words)


@pytest.mark.parametrize("warm_up", ["none", "fetched", "unfetched", "three times"])
@pytest.mark.parametrize(
    "elsewhere, moved",
    [*itertools.product([asyncio.to_thread, in_executor], ["feed_and_run", "run"]), (asyncio.to_thread, "each step")],
)
def test_an_event_loop_that_hands_work_to_threads_gets_each_new_result(service, elsewhere, warm_up, moved):
    async def serve(request):
        if moved == "feed_and_run":
            await elsewhere(service.feed_and_run, request)
            return service.fetch()
        if moved == "run":
            service.feed(request)
            await elsewhere(service.run)
            return service.fetch()
        await elsewhere(service.feed, request)
        await elsewhere(service.run)
        return await elsewhere(service.fetch)

    async def main():
        return [await serve(0), await serve(1), await asyncio.create_task(serve(2)), await serve(3)]

    for _ in range({"none": 0, "three times": 3}.get(warm_up, 1)):
        (service.serve if warm_up == "fetched" else service.feed_and_run)(WARM_UP)
    assert asyncio.run(main()) == [0, 1, 2, 3]


def test_a_warm_up_in_the_same_task_gives_way_to_its_threads_run(service):
    async def main():
        service.feed_and_run(WARM_UP)
        await asyncio.to_thread(service.feed_and_run, 7)
        return service.fetch()

    assert asyncio.run(main()) == 7


def test_the_main_thread_gets_the_result_of_a_thread_that_it_joined(service):
    service.feed_and_run(WARM_UP)
    for request in range(3):
        on_a_new_thread(service.feed_and_run, request)
        assert (service.y.shape(), service.fetch(), service.fetch()) == ([1], request, request)


def test_the_main_thread_gets_a_pools_result_after_a_fetched_warm_up(service, workers, impatient):
    service.serve(WARM_UP)
    for request in range(4):
        workers[request % 2](service.feed_and_run, request)
        assert service.fetch() == request


def test_every_way_to_spread_two_requests_over_three_threads(predictor, workers, impatient):
    """The threads are reused, and so may hold what they fed, ran or fetched for the first request."""
    places = [here, *workers]
    for is_fetched in (True, False):
        for first, second in itertools.product(itertools.product(places, repeat=3), repeat=2):
            service = Service(predictor.clone())
            first[0](service.feed, 1), first[1](service.run)
            assert not is_fetched or first[2](service.fetch) == 1
            try:
                second[0](service.feed, 2), second[1](service.run)
                assert second[2](service.fetch) == 2
            except oarlock.InputError:
                looks_self_serving = first[1] in workers and first[1] in (first[0], first[2])
                assert len(set(second)) > 1 and (looks_self_serving or not is_fetched)


def test_threads_that_serve_themselves_stay_apart(service):
    service.feed_and_run(WARM_UP)
    with ThreadPoolExecutor(4) as pool:
        theirs = pool.map(service.serve, range(1000))
        assert [service.serve(request) for request in range(200)] == list(range(200))
        assert list(theirs) == list(range(1000))


def test_tasks_whose_threads_serve_themselves_stay_apart(service):
    async def main():
        return await asyncio.gather(*(asyncio.to_thread(service.serve, request) for request in range(200)))

    service.feed_and_run(WARM_UP)
    assert asyncio.run(main()) == list(range(200))


@pytest.mark.parametrize("order", ["AB AB AB", "AB BA AB", "AB AB BA", "AABB BA", "A BBB AA", "AA BBB A"])
def test_interleaved_requests_stay_apart(service, workers, impatient, order):
    """Each letter is that thread's next step, of feed, run and fetch."""
    for a, b in itertools.permutations([here, *workers], 2):
        steps = {
            "A": iter([(a, service.feed, 1), (a, service.run), (a, service.fetch)]),
            "B": iter([(b, service.feed, 2), (b, service.run), (b, service.fetch)]),
        }
        last = {letter: here(*next(steps[letter])) for letter in order.replace(" ", "")}
        assert last == {"A": 1, "B": 2}


def test_a_fetch_waits_to_see_whether_a_later_run_is_fetched_by_its_own_thread(service, workers, monkeypatch):
    a, b = workers
    a(service.feed_and_run, 1), b(service.feed_and_run, 2)
    fetched, choose = [], mailbox.Mailbox._choose
    is_waiting = threading.Event()
    monkeypatch.setattr(mailbox, "_PATIENCE_SECONDS", 120)
    monkeypatch.setattr(mailbox.Mailbox, "_choose", lambda *x, **y: is_waiting.set() or choose(*x, **y))
    waiter = threading.Thread(target=lambda: fetched.append(a(service.fetch)))
    waiter.start(), is_waiting.wait(120)
    assert b(service.fetch) == 2
    waiter.join()
    assert fetched == [1]


def test_an_unfetched_run_and_a_later_one_that_its_thread_leaves_are_ambiguous(service, workers, impatient):
    service.feed_and_run(WARM_UP)
    workers[0](service.feed_and_run, 1)
    with refused("cannot tell which run's 'y' .*clone") as caught:
        service.fetch()
    assert isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize("elsewhere", [asyncio.to_thread, in_executor])
@pytest.mark.parametrize("threads", [1, 3])
def test_overlapping_requests_that_are_fetched_elsewhere_are_refused_until_they_are_over(service, elsewhere, threads):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
        await asyncio.gather(elsewhere(service.feed_and_run, 1), elsewhere(service.feed_and_run, 2))
        with refused():
            service.fetch()
        await elsewhere(service.feed_and_run, 3)
        for _ in range(2):  # One of these is for the second request, and one for the third.
            with refused():
                service.fetch()
        await elsewhere(service.feed_and_run, 4)
        return service.fetch()

    assert asyncio.run(main()) == 4


@pytest.mark.parametrize("elsewhere", [asyncio.to_thread, in_executor])
def test_a_crowd_of_tasks_never_gets_one_anothers_results(service, elsewhere):
    async def serve(request):
        await asyncio.sleep(request * 2e-4)
        await elsewhere(service.feed_and_run, request)
        return service.fetch()

    async def main():
        return await asyncio.gather(*map(serve, range(300)), return_exceptions=True)

    for request, answer in enumerate(asyncio.run(main())):
        assert answer == request or isinstance(answer, oarlock.InputError)


def test_tasks_that_feed_and_fetch_but_run_in_a_thread_stay_apart(service):
    async def serve(request):
        await asyncio.sleep(request * 2e-4)
        service.feed(request)
        await asyncio.to_thread(service.run)
        return service.fetch()

    async def main():
        return await asyncio.gather(*map(serve, range(100)))

    service.feed_and_run(WARM_UP)
    assert asyncio.run(main()) == list(range(100))


def test_a_run_is_refused_when_two_other_threads_have_fed(service, workers):
    workers[0](service.feed, 1), workers[1](service.feed, 2)
    with refused("cannot tell which array to run on: 'x'"):
        service.run()


def test_the_inputs_of_a_refused_run_are_not_taken_for_a_later_requests(service, workers, impatient):
    a, b = workers
    a(service.serve, 1), b(service.feed, 2)
    with refused():
        a(service.run)
    service.feed(3), b(service.run)
    assert service.fetch() == 3


def test_an_input_that_is_fed_once_serves_every_thread_that_has_none_of_its_own(service, workers, impatient):
    def serve(x):
        service.x.copy_from_cpu(np.array([x], "float32")), service.run()
        return service.fetch()

    a, b = workers
    service.offset.copy_from_cpu(np.array([100], "float32"))
    assert (a(serve, 1), b(serve, 2)) == (101, 102)
    a(service.offset.copy_from_cpu, np.array([200], "float32"))
    assert a(serve, 3) == 203
    b(service.offset.copy_from_cpu, np.array([300], "float32"))
    assert (a(serve, 4), b(serve, 5), a(serve, 6)) == (204, 305, 206)


def test_a_failed_run_hides_older_results_but_spoils_no_other_workers(service, workers, impatient):
    def fail():
        service.feed(0), service.x.copy_from_cpu(np.ones(1, "float64"))
        with pytest.raises(ValueError, match="must be float32"):
            service.run()

    a, b = workers
    service.serve(WARM_UP), a(service.feed_and_run, 1), b(fail)
    assert a(service.fetch) == 1
    with refused("holds nothing"):
        service.fetch()


def test_one_thread_sees_the_latest_result_from_all_its_tasks(service):
    async def feed_and_run(request):
        service.feed_and_run(request)

    service.serve(WARM_UP)
    asyncio.run(feed_and_run(1)), asyncio.run(feed_and_run(2))
    assert service.fetch() == 2


def test_results_that_nobody_fetches_do_not_pile_up_or_outlive_their_predictor(predictor, monkeypatch):
    results, predict = [], oarlock.Model.predict

    def watched(*arguments):
        arrays = predict(*arguments)
        results.append(weakref.ref(arrays[0]))
        return arrays

    monkeypatch.setattr(oarlock.Model, "predict", watched)
    service = Service(predictor.clone())
    for request in range(20):
        on_a_new_thread(service.feed_and_run, request)
    assert sum(result() is not None for result in results) <= 2
    service.serve(20)
    del service
    gc.collect()
    assert len(results) == 21 and all(result() is None for result in results)
