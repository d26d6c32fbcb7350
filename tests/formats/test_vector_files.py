import re
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from tests import oracles
from tests.marks import quick

needs_sarsop = pytest.mark.skipif(not shutil.which("pomdpsol"), reason="SARSOP's pomdpsol is not on the PATH")


def start_value(solution):
    """What the best vectors say of the beliefs before the first decision."""
    policy = solution.policy
    roots, ended = policy.space.start()
    values = (policy.action_values(policy.space.states[root.place.region], root.belief[None], 0) for root in roots)
    return ended + sum(root.chance * each.max() for root, each in zip(roots, values, strict=True))


def interleaved():
    """Two observed and two hidden variables, declared in turn, of four sizes."""
    spec = oracles.Spec({"d": 2, "s": 2}, ["h1", "o1", "h2", "o2"], ["o1", "o2"], ["d"], ["s"], 0.5)
    rng = np.random.default_rng(0)
    for name, size in zip(spec.states, (2, 3, 3, 2), strict=True):
        spec.sizes |= {name: size, f"next.{name}": size}
        spec.initial[name] = ([], np.eye(size)[1] if name in spec.observed else rng.dirichlet(np.ones(size)))
        spec.next[name] = (["d", name], rng.dirichlet(np.ones(size), (2, size)))
    spec.reading["s"] = (["next.h1"], np.array([[0.9, 0.1], [0.2, 0.8]]))
    spec.utilities = [(["d", *spec.states], rng.normal(size=(2, 2, 3, 3, 2)))]
    return spec


def discounted(seed):
    spec = interleaved() if seed is None else oracles.random_spec(seed, most_states=2)
    spec.discount = 0.5
    return oracles.build(spec)


@pytest.mark.parametrize("seed", quick(3, [None, *range(8)]))
def test_written_vectors_serve_the_model_and_its_exports(seed, tmp_path):
    network = discounted(seed)
    solution = ddn.solve(network, precision=0.01, work=0.02)
    for model, policy in (("a.pomdp", "a.alpha"), ("a.pomdpx", "a.policy")):
        ddn.save(network, tmp_path / model)
        ddn.save_policy(solution, tmp_path / policy)
        for each in (network, ddn.load(tmp_path / model)):
            assert (
                solution.lower - 1e-5 <= start_value(ddn.load_policy(each, tmp_path / policy)) <= solution.upper + 1e-5
            )


def test_the_order_of_observed_and_hidden_values(tmp_path):
    """Each group is numbered on its own, the last declared variable changing fastest."""
    spec = interleaved()
    rows = [
        f'<Vector action="1" obsValue="{x}">{" ".join(str(10 * x + y) for y in range(6))}</Vector>' for x in range(6)
    ]
    rows += ['<SparseVector action="0" obsValue="3"><Entry>4 1</Entry></SparseVector>']
    text = f'<Policy><AlphaVector vectorLength="6" numObsValue="6">{"".join(rows)}</AlphaVector></Policy>'
    (tmp_path / "a.policy").write_text(text)
    network, first, second = oracles.build(spec), spec.initial["h1"][1], spec.initial["h2"][1]
    advice = ddn.Agent(network, ddn.load_policy(network, tmp_path / "a.policy")).decide()
    assert advice.action == {"d": "v1"}
    expected = [30 + 3 * first[1] + second @ [0, 1, 2], first[1] * second[1]]
    assert [each.value for each in advice.alternatives] == pytest.approx(expected)


@pytest.mark.parametrize(("name", "value"), [("25240", 6.423648476), ("25239", 13.256440209)])
def test_pomdp_solves_files_give_its_published_values(name, value, public_data, tmp_path):
    tiger = ddn.load(public_data / "models/pomdp/tiger.95.POMDP")
    solution = ddn.load_policy(tiger, public_data / f"models/policy/tiger.95-{name}.alpha")
    for suffix in ("npz", "policy.gz", "ALPHA"):
        ddn.save_policy(solution, tmp_path / f"again.{suffix}")
        solution = ddn.load_policy(tiger, tmp_path / f"again.{suffix}")
        assert ddn.Agent(tiger, solution).decide().value == pytest.approx(value)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        return CliRunner().invoke(main, line.split()).output

    assert "only the first of 9 steps" in run("solve tiger --method incremental_pruning --horizon 9 -o tiger.alpha")
    assert "6.42365" in run("decide tiger --policy tiger.alpha")
    assert "have 2 numbers, and this model needs 12 numbers or 6" in run("run pump --policy tiger.alpha")
    assert "has no alpha vectors" in run("solve wind_farm -o farm.policy")
    assert "stops at step 2" in run("solve tiger --set horizon=3 --horizon 2 -o short.policy")
    assert [each.name for each in tmp_path.iterdir()] == ["tiger.alpha"]


@pytest.mark.parametrize("suffix", ["alpha", "policy"])
def test_an_mdps_policy_plays_as_before(suffix, tmp_path):
    grid = ddn.load("grid")
    solution = ddn.solve(grid)
    ddn.save_policy(solution, tmp_path / f"grid.{suffix}")
    runs = [
        ddn.simulate(grid, each, episodes=20) for each in (solution, ddn.load_policy(grid, tmp_path / f"grid.{suffix}"))
    ]
    assert np.array_equal(runs[0].returns, runs[1].returns)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.alpha", "3\n1 2", "line 1: an action is a whole number from 0 to 2"),
        ("a.alpha", "0\n1 2\n\n1\n1", "line 5: expected 2 numbers"),
        ("a.alpha", "0\n1 nan", "finite"),
        ("a.policy", "{ policyType => 1 }", "older layout"),
        ("a.policy", '<Policy><AlphaVector vectorLength="2" numObsValue="1"/></Policy>', "no vectors"),
    ],
)
def test_refusals(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ddn.DDNError, match=message):
        ddn.load_policy(ddn.load("tiger"), tmp_path / name)


@needs_sarsop
@pytest.mark.parametrize("suffix", ["pomdp", "pomdpx"])
@pytest.mark.parametrize("seed", quick(2, ["pump", None, 1, 2, 3, 5, 16, 30]))
def test_sarsop_brackets_the_same_value(seed, suffix, tmp_path):
    network = ddn.load("pump", {"discount": 0.7}) if seed == "pump" else discounted(seed)
    ours = ddn.solve(network, precision=0.01, work=0.05)
    ddn.save(network, tmp_path / f"a.{suffix}")
    command = ["pomdpsol", f"a.{suffix}", "--precision", "0.02", "--timeout", "0.3", "--output", "a.policy"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout
    theirs = start_value(ddn.load_policy(network, tmp_path / "a.policy"))
    rows = [line.split() for line in printed.splitlines() if re.fullmatch(r"(\s+[-0-9.e+]+){8}\s*", line)]
    lower, upper = map(float, rows[-1][3:5]) if rows else (theirs, theirs)  # it prints no bounds for an MDP
    assert max(lower, ours.lower) <= min(upper, ours.upper) + 2e-3
    assert lower - 2e-3 <= theirs <= upper + 2e-3
