"""One seed gives one result, in one process, in several, and on a cluster."""

import json
import os
import socket
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from ddn import parallel
from ddn.cli import main
from ddn.errors import DDNError
from ddn.formats.loading import load
from ddn.planning.choosing import simulate
from ddn.planning.lookahead import SearchPlanner


def local_cluster(**options):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "scheduler_port": 0, "dashboard_address": None}
    # The scheduler serves its health routes even with no dashboard; they stay on loopback too.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(**loopback, scheduler_kwargs=quiet, **options)


@pytest.fixture(scope="module")
def address():
    with local_cluster(n_workers=2, threads_per_worker=2, worker_dashboard_address="127.0.0.1:0") as cluster:
        yield cluster.scheduler_address


@pytest.fixture(params=["workers", pytest.param("scheduler", marks=pytest.mark.slow)])
def elsewhere(request):
    return {"workers": 2} if request.param == "workers" else {"scheduler": request.getfixturevalue("address")}


def assert_same(one, other):
    assert one.returns.tolist() == other.returns.tolist()
    assert one.lengths.tolist() == other.lengths.tolist()
    for mine, theirs in zip(one.episodes, other.episodes, strict=True):
        assert np.array_equal(mine.history.actions, theirs.history.actions)
        assert mine.history.unit == theirs.history.unit
        assert mine.history.model is theirs.history.model


def test_pieces_run_in_other_processes_and_come_back_in_order(elsewhere):
    results = list(parallel.spread(lambda piece: (piece, os.getpid()), range(37), **elsewhere))
    assert [piece for piece, _ in results] == list(range(37))
    assert os.getpid() not in {process for _, process in results}


@pytest.mark.parametrize(("name", "policy", "episodes"), [("wind_farm", "random", 2700), ("tiger", "qmdp", 9000)])
def test_many_episodes_repeat(name, policy, episodes, elsewhere):
    network, done = load(name), []
    options = {"episodes": episodes, "steps": 4, "seed": 3, "keep": 300}
    shared = simulate(network, policy, progress=done.append, **options, **elsewhere)
    assert_same(simulate(network, policy, **options), shared)
    assert len(done) > 2
    assert done[-1] == 1


def test_a_policy_that_learns_repeats(elsewhere):
    class Restless:
        learns, batched, calls = True, False, 0

        def choose(self, situation):
            self.calls += 1
            return np.full((len(situation.episodes), 1), self.calls % 3)

    tiger, options = load("tiger"), {"episodes": 5, "steps": 4, "keep": 5}
    for policy in (Restless(), SearchPlanner(tiger.with_parameters({"horizon": 4}))):
        network = getattr(policy, "model", tiger)
        assert_same(simulate(network, policy, **options), simulate(network, policy, **options, **elsewhere))


def test_a_few_slow_episodes_are_shared_out(elsewhere):
    here = os.getpid()

    def listen_elsewhere(belief):
        assert os.getpid() != here
        return "listen"

    run = simulate(load("tiger"), listen_elsewhere, episodes=2, steps=1, **elsewhere)
    assert run.returns.tolist() == [-1, -1]


@pytest.mark.slow
def test_a_workers_refusal_comes_back_as_it_was(elsewhere):
    with pytest.raises(DDNError, match="unknown value 'dance'"):
        simulate(load("tiger"), lambda belief: "dance", episodes=2, **elsewhere)


def test_the_command_passes_its_options_on(elsewhere):
    arguments = ["run", "wind_farm", "--policy", "random", "--episodes", "600", "--steps", "2", "--json"]
    ((option, value),) = elsewhere.items()
    outputs = [CliRunner().invoke(main, arguments + more).stdout for more in ([], [f"--{option}", str(value)])]
    assert json.loads(outputs[0]) == json.loads(outputs[1])


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1.5}, {"workers": 10**6}])
def test_bad_numbers_of_workers_are_refused(options):
    with pytest.raises(DDNError, match="workers is a number"):
        simulate(load("tiger"), "random", **options)


def test_a_cluster_in_this_process_gives_the_same_episodes():
    options = {"policy": lambda belief: "listen", "episodes": 3, "steps": 3, "keep": 3}
    with local_cluster(n_workers=1, processes=False, worker_dashboard_address="127.0.0.1:0") as cluster:
        there = simulate(load("tiger"), **options, scheduler=cluster.scheduler_address)
    assert (there.episodes[2].log.readings == simulate(load("tiger"), **options).episodes[2].log.readings).all()


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(parallel, "PATIENCE", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(DDNError, match=r"no Dask scheduler answers at tcp://127\.0\.0\.1"):
            list(parallel.spread(abs, [1], scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}"))


def test_a_scheduler_with_no_workers_is_named(monkeypatch):
    monkeypatch.setattr(parallel, "PATIENCE", 1.0)
    with local_cluster(n_workers=0) as cluster, pytest.raises(DDNError, match="has no workers"):
        list(parallel.spread(abs, [1], scheduler=cluster.scheduler_address))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(DDNError, match=r"needs distributed.*\[dask\]"):
        list(parallel.spread(abs, [1], scheduler="unused"))
