"""Run tasks that share nothing: in turn, on threads, or on a cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait
from contextlib import nullcontext
from typing import Any, TypeVar

from polyad.engine.cluster import Workers, active_client, sending_once
from polyad.engine.journal import LEAST_PAUSE, Journal, Part, keeping, part_of_run
from polyad.threads import blas_threads, cores

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_all(
    job: Callable[[Task], Result],
    tasks: Sequence[Task],
    workers: int | None = None,
    done: Callable[[int, Result], None] | None = None,
) -> list[Result]:
    """The result of each task, in order. A journal keeps those that have finished.

    An active cluster takes the tasks. Otherwise ``workers`` threads do, and share the cores with
    BLAS; without ``workers`` they run in turn. ``done`` hears of each result and its place.
    """
    # BLAS rounds by its number of threads, so that number must not depend on ``workers``.
    limit = blas_threads(max(1, cores() // len(tasks))) if workers and tasks else nullcontext()
    with part_of_run("tasks", len(tasks)) as part, limit:
        results = _Results(part, len(tasks), done)
        waiting = {place: task for place, task in enumerate(tasks) if place not in results.found}
        if len(tasks) > 1 and (client := active_client()) is not None:
            with sending_once() as sent:
                results.gather(Workers(client, sent), job, waiting, local=False)
        elif (workers or 1) > 1 and len(waiting) > 1:
            results.gather(ThreadPoolExecutor(workers), job, waiting, local=True)
        else:
            for place, task in waiting.items():
                results.add(place, _journalled(job, task, part.journal(str(place))))
        return [results.found[place] for place in range(len(tasks))]


def _journalled(job: Callable[[Task], Result], task: Task, journal: Journal | None) -> Result:
    with keeping(journal):
        return job(task)


class _Results:
    """The results so far, beginning with those of an earlier run."""

    def __init__(self, part: Part, count: int, done: Callable[[int, Any], None] | None) -> None:
        self.part, self.done = part, done or (lambda *_: None)
        self.found = {place: own[0] for place in range(count) if (own := part.get(str(place)))}
        for place, result in self.found.items():
            self.done(place, result)

    def add(self, place: int, result: Any) -> None:
        self.found[place] = result
        self.part.put(str(place), [result])
        self.done(place, result)

    def gather(self, pool: Executor, job: Any, tasks: dict[int, Any], local: bool) -> None:
        try:
            places = {}
            for place, task in tasks.items():
                journal = self.part.journal(str(place)) if local else None
                places[pool.submit(_journalled, job, task, journal)] = place
            pending = set(places)
            while pending:
                finished, pending = wait(pending, LEAST_PAUSE, FIRST_COMPLETED)
                sound = [future for future in finished if future.exception() is None]
                for future in sound:
                    self.add(places[future], future.result())
                if len(sound) < len(finished):
                    # Raise the error that a run in turn would have met first.
                    for future in places:
                        future.result()
                if self.part.store is not None:
                    self.part.store.write_if_due()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
