"""Forecasts at tiny rates, against fractions, long decimals and closed forms."""

import json
import math
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import ddn
from ddn.analysis.forecasts import absorbing_chain, first_passage
from ddn.cli import main
from tests.marks import slow

RARE_EXIT = """
state:
  x:
    values: [s0, s1, s2, s3]
    initial: s0
    next:
      given: [x]
      table: [[0.4, 0.6, 1.0e-18, 0], [0.5, 0.5, 0, 3.0e-18], [0, 0, 1, 0], [0, 0, 0, 1]]
"""


def close(value, rel=1e-9):
    return pytest.approx(value, rel=rel, abs=0)


def chain(moves, **settings):
    """A network of one variable, from its chances of moving elsewhere. It starts at 0."""
    table = np.array(moves, float)
    np.fill_diagonal(table, np.maximum(1 - table.sum(axis=1), 0))
    network = ddn.DynamicDecisionNetwork(**settings)
    network.add_state("x", range(len(table)), initial="0", next={"given": ["x"], "table": table})
    return network


def parts(count, moves):
    network = ddn.DynamicDecisionNetwork()
    health = {"values": ["ok", "down"], "initial": "ok", "next": {"given": ["health"], "table": moves}}
    network.add_component("part", count, state={"health": health})
    network.add_count("down", {"health": "down"}, of="part")
    return network


def command(tmp_path, text, *arguments):
    (tmp_path / "model.yaml").write_text(text)
    result = CliRunner().invoke(main, ["forecast", str(tmp_path / "model.yaml"), *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.output


def test_two_rare_exits_share_the_chance(tmp_path):
    result = json.loads(command(tmp_path, RARE_EXIT, "--event", "x=s2", "--json"))
    assert result["exact"] and result["probability_ever"] == close(5 / 23)
    assert result["quantiles"]["0.1"] == close(-math.log(1 - 0.1 * 23 / 5) * 11 / 23e-18)
    assert result["quantiles"]["0.25"] is None
    text = command(tmp_path, RARE_EXIT, "--event", "x=s2", "--plot", tmp_path / "f.svg")
    assert "21.7%" in text and "2.95e+17 steps" in text and " 1e-18 " in text
    assert "e-17" in (tmp_path / "f.svg").read_text()


def random_moves(seed, size=6):
    """Rates of all sizes. The last state is the event, and on odd seeds the one before it is a trap."""
    random = np.random.default_rng(seed)
    moves = 10.0 ** -random.choice([1, 1, 3, 9, 15, 18], (size, size)) * (random.random((size, size)) < 0.4)
    moves[range(size - 1), range(1, size)] += 10.0 ** -random.choice([1, 12, 18], size - 1)
    moves[0, -1] += 1e-18
    moves[size - 1 - seed % 2 :] = 0
    np.fill_diagonal(moves, 0)
    return moves


def exactly(moves, number):
    table = np.array([[number(each) for each in row] for row in moves.tolist()])
    np.fill_diagonal(table, 1 - table.sum(axis=1))
    return table


def solved(matrix, column):
    rows = np.column_stack([matrix, column])
    for k in range(len(rows)):
        rows[k] /= rows[k, k]
        for other in set(range(len(rows))) - {k}:
            rows[other] -= rows[other, k] * rows[k]
    return rows[0, -1]


@pytest.mark.parametrize("seed", [*range(10), *slow(range(10, 30))])
def test_any_mix_of_rates_gives_the_figures_of_exact_arithmetic(seed):
    moves = random_moves(seed)
    levels = (1e-15, 0.05, 0.5, 0.95, 1 - 2**-40)
    result = ddn.forecast(chain(moves), event="x=5", quantiles=levels, steps=5)
    table, transient = exactly(moves, Fraction), 5 - seed % 2
    system = np.eye(transient, dtype=object) - table[:transient, :transient]
    ever = solved(system, table[:transient, 5])
    assert result.exact and (result.probability_ever, result.probability_never) == close((ever, 1 - ever))
    assert result.mean_steps == (close(solved(system, [1] * transient)) if ever == 1 else None)
    assert result.probability_by_step[5] == close(np.linalg.matrix_power(table, 5)[0, 5])
    with localcontext(prec=150):
        table = exactly(moves, Decimal)
        for level, step in result.quantiles.items():
            assert (step is None) == (level > ever)
            if step:
                margin = step // 10**4 if level > 0.99 else step // 10**9
                before, after = (np.linalg.matrix_power(table, n)[0, 5] for n in (step - 1 - margin, step + margin))
                assert before < level <= after * Decimal(1 + 1e-12)


@pytest.mark.parametrize(
    ("rate", "period"),
    [*product([1e-12, 1e-16, 1e-18, 1e-30], [1, 2, 7]), *slow([(1e-18, 1100)])],
)
def test_a_cycle_with_one_rare_exit_has_a_geometric_wait(rate, period):
    moves = np.zeros((period + 1, period + 1))
    moves[range(period), np.roll(range(period), -1)] = period > 1
    moves[0] *= 1 - rate
    moves[0, period] = rate
    result = ddn.forecast(chain(moves), event={"x": period}, predict=[])
    assert result.exact and result.mean_steps == close(period / rate)
    assert result.quantiles == close({level: -math.log1p(-level) * period / rate for level in result.quantiles})


@pytest.mark.parametrize("stages", [3, *slow([1300])])
def test_slow_stages_have_a_gamma_wait(stages):
    result = ddn.forecast(chain(1e-18 * np.eye(stages + 1, k=1)), event={"x": stages}, predict=[])
    assert result.exact and result.mean_steps == close(stages * 1e18)
    assert result.quantiles == close({level: stats.gamma.ppf(level, stages) * 1e18 for level in result.quantiles})


def test_the_last_of_many_parts_to_fail():
    result = ddn.forecast(parts(11, [[1, 1e-17], [0, 1]]), event="down=11", predict=[], steps=2)
    assert result.exact and result.mean_steps == close(sum(1e17 / k for k in range(1, 12)))
    assert result.quantiles == close({level: -math.log1p(-(level ** (1 / 11))) * 1e17 for level in result.quantiles})
    assert result.probability_by_step == close([0, 1e-17**11, 2e-17**11])


def test_parts_that_are_mended_seldom_fail_together():
    result = ddn.forecast(parts(2, [[1, 1e-18], [0.25, 0.75]]), event="down=2")
    rate = 1e-36 * (1 + 2 * 0.75 / 0.25)  # both at once, or one while the other is still down
    assert (result.mean_steps, result.quantiles[0.5]) == close((1 / rate, math.log(2) / rate))


@pytest.mark.parametrize(("rate", "exact"), [(1e-15, True), (1e-5, False)])
def test_slow_wear_under_fast_weather_in_a_chain_too_large_to_square(rate, exact, monkeypatch):
    monkeypatch.setattr(absorbing_chain, "DENSE_STATES", 16)
    monkeypatch.setattr(first_passage, "DENSE_STATES", 16)
    network = ddn.DynamicDecisionNetwork()
    network.add_state(
        "sky", ["fair", "foul"], initial="fair", next={"given": ["sky"], "table": [[0.9, 0.1], [0.3, 0.7]]}
    )
    moves = [np.eye(41) + each * (np.eye(41, k=1) - np.diag([1] * 40 + [0])) for each in (rate, 5 * rate)]
    network.add_state("wear", range(41), initial="0", next={"given": ["sky", "wear"], "table": moves})
    result = ddn.forecast(network, event="wear=40", predict=[])
    monkeypatch.undo()
    squared = ddn.forecast(network, event="wear=40", predict=[])
    assert result.exact == exact and result.mean_steps == close(squared.mean_steps)
    if exact:
        assert result.quantiles == close({q: stats.gamma.ppf(q, 40) / (2 * rate) for q in result.quantiles})
    else:
        stated = float(result.method.split()[-2])
        assert result.quantiles == pytest.approx(squared.quantiles, abs=stated)


def test_an_iteration_does_not_overlook_a_rare_long_detour(monkeypatch):
    monkeypatch.setattr(first_passage, "DENSE_STATES", 0)
    result = ddn.forecast(chain([[0, 1e-14, 0.01], [0, 0, 1e-18], [0, 0, 0]]), event="x=2", steps=0)
    assert result.mean_steps == close(100 + 1e-12 * 1e18)


def test_a_rare_ending_and_a_rate_that_changes_with_the_step():
    network = ddn.DynamicDecisionNetwork()
    rules = [
        {"if": {"x": "ok", "step": "..299"}, "then": [1, 1e-18, 0]},
        {"if": {"x": "ok"}, "then": [1, 3e-17, 1e-17]},
        {"if": {"x": "bad"}, "then": "bad"},
        {"then": "sold"},
    ]
    network.add_state("x", ["ok", "bad", "sold"], initial="ok", next=rules)
    network.add_ending("sale", {"x": "sold"})
    result = ddn.forecast(network, event="x=bad", steps=310)
    assert (result.probability_by_step[310], result.probability_ever) == close((6e-16, 0.75))
    median = optimize.brentq(lambda hazard: -0.75 * math.expm1(-hazard) - 0.5, 0, 9) / 4e-17
    assert result.quantiles[0.5] == close(median) and result.quantiles[0.75] is None


def test_a_horizon_keeps_a_tiny_chance():
    result = ddn.forecast(chain([[0, 1e-18], [0, 0]], horizon=500), event="x=1")
    assert result.probability_ever == close(5e-16) and "5e-16" in result.summary()[0]


def test_near_certainty_is_not_certainty():
    result = ddn.forecast(chain([[0, 0.5, 1e-18], [0, 0, 0], [0, 0, 0]]), event="x=1", steps=100)
    assert result.mean_steps is None and max(result.probability_ever, *result.probability_by_step) < 1
    assert result.probability_never == close(2e-18) and "does not is 2e-18" in result.summary()[0]


def test_a_wait_past_the_largest_number_is_not_given():
    moves = 1e-18 * np.eye(22, k=1) + 0.5 * np.eye(22, k=-1)
    result = ddn.forecast(chain(moves), event="x=21", predict=[])
    assert not result.exact and "1e308" in result.method and result.mean_at_least == close(200)
    assert "never" not in result.summary()[0] and "0%" not in result.summary()[0]


def test_a_simulation_bounds_what_it_never_drew(tmp_path):
    text = RARE_EXIT + "decisions: {act: {options: [a, b]}}\nhorizon: 50"
    arguments = ("--event", "x=s2", "--policy", "random", "--episodes", 1000)
    result = json.loads(command(tmp_path, text, *arguments, "--json"))
    errors = [*result["standard_errors"], result["ever_standard_error"]]
    assert not result["exact"] and errors == close([math.sqrt(2) / 1004] * len(errors), 0.01)
    assert np.min(result["predictions"]["x"]["standard_errors"]) > 0
    output = command(tmp_path, text, *arguments)
    assert "its chance is <0.3" in output and "never" not in output and " 0%" not in output


def test_equal_simulated_waits_still_have_an_error():
    network = chain([[0, 1 - 1e-9], [0, 0]])
    network.add_decision("act", ["a", "b"])
    assert ddn.forecast(network, event="x=1", policy="random", episodes=100).mean_standard_error == close(0.01)


@pytest.mark.parametrize(
    "table",
    [
        "{given: [x], table: [[1, 1e-18], [0, 1]]}",
        "{given: [x], table: [[1 - p, p], [0, 1]]}",
        "{noisy_or: {causes: [{if: {x: bad}, then: 1}], leak: p}}",
        "{noisy_max: {causes: [{if: {x: bad}, then: bad}, {if: {x: ok}, then: [1, p]}]}}",
        "[{if: {x: ok}, then: {ok: 1 - p, bad: p}}, {then: bad}]",
    ],
)
@pytest.mark.parametrize("suffix", [".yaml", ".json", ".bif", ".pomdp", ".pomdpx"])
def test_a_tiny_rate_survives_loading_and_saving(table, suffix, tmp_path):
    (tmp_path / "a.yaml").write_text(
        f"discount: 0.9\nparameters: {{p: 1e-18}}\nstate: {{x: {{values: [ok, bad], initial: ok, next: {table}}}}}"
    )
    result = CliRunner().invoke(main, ["convert", str(tmp_path / "a.yaml"), str(tmp_path / f"b{suffix}")])
    assert result.exit_code == 0, result.output
    weights = [state.transition.weights for state in ddn.load(tmp_path / f"b{suffix}").compile().states]
    assert np.concatenate(weights).min() == close(1e-18)
