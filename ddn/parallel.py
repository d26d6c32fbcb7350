"""Spreads independent pieces of work over cores with joblib, or over a Dask cluster."""

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

from ddn.errors import DDNError
from ddn.extras import optional

Piece = TypeVar("Piece")
Result = TypeVar("Result")

MOST_WORKERS = 1024
PATIENCE = 10.0  # seconds for a scheduler to answer, and then for it to have a worker
# More tasks even out the load; fewer send the job less often.
_TASKS_PER_WORKER = 4


def spread(
    job: Callable[[Piece], Result], pieces: Sequence[Piece], *, workers: int = 1, scheduler: str | None = None
) -> Iterator[Result]:
    """`job(piece)` for each piece, in order. `workers` is a number of processes, or -1 for one on each core.

    For results that do not depend on the workers, the pieces must not, and `job` must carry nothing from one
    piece to the next that changes its answers.
    """
    if not isinstance(workers, Integral) or not (workers == -1 or 1 <= workers <= MOST_WORKERS):
        raise DDNError(f"workers is a number of processes from 1 to {MOST_WORKERS:,}, or -1 for one on each core")
    if scheduler is not None and workers != 1:
        raise DDNError("a scheduler uses all of its own workers; give workers or a scheduler, not both")
    if scheduler is None and (workers == 1 or len(pieces) <= 1):
        yield from map(job, pieces)
        return
    import cloudpickle
    import joblib

    # Each task unpacks a copy of its own, so a cluster's threads share nothing and no array is mapped read-only.
    try:
        packed = cloudpickle.dumps(job)
    except Exception as error:
        raise DDNError(f"the work cannot be sent to other processes ({error}); use one worker") from None
    with _backend(workers, scheduler) as (backend, count):
        size = max(math.ceil(len(pieces) / (count * _TASKS_PER_WORKER)), 1)
        tasks = [joblib.delayed(_run)(packed, pieces[first : first + size]) for first in range(0, len(pieces), size)]
        jobs = -1 if scheduler else min(count, len(tasks))
        for results in joblib.Parallel(jobs, backend=backend, batch_size=1, return_as="generator")(tasks):
            yield from results


def _run(packed: bytes, pieces: Sequence[Any]) -> list[Any]:
    import cloudpickle

    return list(map(cloudpickle.loads(packed), pieces))


@contextmanager
def _backend(workers: int, scheduler: str | None) -> Iterator[tuple[Any, int]]:
    """A joblib back end, and how many tasks it runs at once."""
    import joblib

    if scheduler is None:
        yield "loky", joblib.cpu_count() if workers == -1 else workers
        return
    distributed = optional("distributed", "dask")
    if not scheduler.strip():
        raise DDNError("give the scheduler's address, such as tcp://host:8786")
    try:
        client = distributed.Client(scheduler, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DDNError(f"no Dask scheduler answers at {scheduler} ({error}); check the address") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise DDNError(f"the scheduler at {scheduler} has no workers; start some with `dask worker`") from None
        try:
            client.run(lambda: importlib.import_module("ddn").__name__)
        except ImportError as error:
            raise DDNError(f"the workers at {scheduler} cannot run ddn ({error}); install it there") from None
        with joblib.parallel_config(backend="dask", client=client):
            yield None, sum(client.nthreads().values())
