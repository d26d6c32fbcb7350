import itertools
import json

import numpy as np
import pytest
from scipy import optimize, stats

import ddn
from ddn.inference.flat import kernel, layout
from tests.marks import quick, slow
from tests.oracles import COUNTING, assignments, build, entry, has_ended, position, random_spec

PLAIN = {"prior": 0, "restarts": 0, "tolerance": 0}
EXACT = {"prior": 0, "restarts": 0, "tolerance": 1e-11}
KEEPS = {"given": ["x"], "table": [[1, 0], [0, 1]]}


def network_of(**document):
    return ddn.DynamicDecisionNetwork.from_document(document)


def simulated(network, episodes, steps, policy="random", seed=0):
    return [
        e.log for e in ddn.simulate(network, policy, episodes=episodes, keep=episodes, steps=steps, seed=seed).episodes
    ]


def blanked(log, random, share=0.3):
    readings = np.where(random.random(log.readings.shape) < share, -1, log.readings).astype(np.int32)
    if random.random() < 0.5 or len(log) == 1:
        return ddn.Log(log.model, log.actions, readings, has_start=True)
    return ddn.Log(log.model, log.actions[1:], readings[1:])


def fitted(fit, table):
    return [row["fitted"] for row in fit.records() if row["table"] == table]


def counts_by_enumeration(spec, log):
    """Each table's expected counts, and the log's chance, from every history in turn."""
    tables = {("initial", x): spec.initial[x] for x in spec.states} | {("next", x): spec.next[x] for x in spec.states}
    tables |= {("reading", s): spec.reading[s] for s in spec.sensors}
    counts, total, log = {key: np.zeros(table[1].shape) for key, table in tables.items()}, 0.0, log.from_start()
    read = [log.read(row) for row in range(len(log))]

    def fits(state, row):
        ended = "over" if has_ended(spec, state) else "no"
        shown = {x: f"v{state[x]}" for x in spec.states} | {"ending": ended}
        return all(read[row].get(x, v) == v for x, v in shown.items()) and (ended == "no" or row == len(log) - 1)

    choices = [[state for state in assignments(spec, spec.states) if fits(state, row)] for row in range(len(log))]
    for history in itertools.product(*choices):
        used = [(("initial", x), history[0], history[0][x]) for x in spec.states]
        for row, state in enumerate(history):
            case = {f"next.{x}": v for x, v in state.items()} | dict(zip(spec.decisions, log.actions[row], strict=True))
            case |= history[row - 1] | {"step": min(max(row - 1, 0), 2)}
            used += [(("next", x), case, state[x]) for x in spec.states if row]
            used += [(("reading", s), case, int(read[row][s][1:])) for s in spec.sensors if s in read[row]]
        weight = np.prod([entry(tables[key], case, value) for key, case, value in used])
        total += weight
        for key, case, value in used:
            counts[key][(*(position(case, parent) for parent in tables[key][0]), value)] += weight
    return {key: each / total for key, each in counts.items()}, total


@pytest.mark.parametrize("seed", [*quick(8, range(30)), *quick(2, COUNTING)])
def test_an_iteration_equals_enumeration(seed):
    assert_an_iteration_equals_enumeration(random_spec(seed, most_states=2), seed, longest=3)


def assert_an_iteration_equals_enumeration(spec, seed, longest):
    network, random = build(spec), np.random.default_rng(seed)
    logs = simulated(network, 3, longest - 1, seed=seed) + simulated(network, 1, longest, seed=seed)
    logs = [blanked(log, random) for log in logs]
    if not any((log.readings >= 0).any() for log in logs):
        with pytest.raises(ddn.DDNError, match="no readings"):
            ddn.learn(network, logs)
        return
    fit, found = ddn.learn(network, logs, iterations=1, **PLAIN), [counts_by_enumeration(spec, log) for log in logs]
    assert fit.history[0] == pytest.approx(sum(np.log(total) for _, total in found))
    document = fit.network.document()
    for key, name in found[0][0]:
        counts, start = sum(each[key, name] for each, _ in found), getattr(spec, key)[name][1]
        totals = counts.sum(axis=-1, keepdims=True)
        learned = document["sensors" if key == "reading" else "state"][name][key]["table"]
        expected = np.where(totals > 0, counts / np.maximum(totals, 1e-300), start)
        assert np.array(learned, float).reshape(start.shape) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("seed", quick(3, range(30, 42)))
def test_the_likelihood_never_falls_and_is_the_filters(seed):
    network, random = build(random_spec(seed)), np.random.default_rng(seed)
    logs = [blanked(log, random, 0.1) for log in simulated(network, 20, 12, seed=seed)]
    if any((log.readings >= 0).any() for log in logs):
        fit = ddn.learn(network, logs, iterations=15, prior=seed % 2, tolerance=0)
        assert np.diff(fit.history).min() > -1e-9
        assert fit.log_likelihood == pytest.approx(sum(ddn.Filter(fit.network).run(e).log_likelihood for e in logs))


def test_a_blank_counts_for_nothing():
    network = network_of(state={"x": {"values": ["ok", "bad"], "observed": True, "initial": "ok", "next": [0.5, 0.5]}})
    log = ddn.Log.from_rows(network, [{"x": value} for value in ("ok", "ok", "bad", None)])
    assert fitted(ddn.learn(network, log, **EXACT), "x.next") == pytest.approx([2 / 3, 1 / 3], abs=1e-6)


def test_the_prior_adds_cases_and_a_value_never_seen_stays_possible():
    network = network_of(
        state={"x": {"values": ["a", "b", "c"], "observed": True, "initial": "a", "next": [0.5, 0.3, 0.2]}}
    )
    log = ddn.Log.from_rows(network, [{"x": value} for value in "aab"])
    assert fitted(ddn.learn(network, log), "x.next") == pytest.approx(np.array([2.5, 1.3, 0.2]) / 4)
    assert fitted(ddn.learn(network, log, prior=10), "x.next") == pytest.approx(np.array([7, 4, 2]) / 13)
    assert ddn.learn(network, log).thin == {"x.next": "3.0 cases"}


def test_the_true_tables_are_recovered_from_a_wrong_start():
    truth = ddn.load("pump")
    document, logs = truth.document(), simulated(truth, 400, 60, "default") + simulated(truth, 200, 60, seed=1)
    document["state"]["bearing"]["next"][2]["then"] = [0.8, 0.15, 0.05]
    document["sensors"]["vibration"]["reading"][2]["then"] = [0.5, 0.3, 0.2]
    document["sensors"]["drip"]["reading"][1]["then"] = [0.5, 0.5]
    fit = ddn.learn(network_of(**document), logs, held_out=0.25)
    for (_, learned), (_, true) in zip(fit.network.compile().tables(), truth.compile().tables(), strict=True):
        assert np.array_equal(learned.keys, true.keys)
        assert learned.weights == pytest.approx(true.weights, abs=0.035)
    assert fit.converged and fit.held_out.units == 150
    assert fit.held_out.log_likelihood > fit.held_out.start_log_likelihood


def test_fixed_tables_and_parameters_that_costs_use_are_left_alone():
    document = ddn.load("pump").document()
    document["parameters"] |= {"wear": 0.2, "scale": 2, "double": "2 * scale"}
    document["state"]["seal"]["next"][3]["then"] = ["1 - wear / scale", "wear / scale"]
    document["utilities"]["rent"] = "-double"
    network, logs = network_of(**document), simulated(ddn.load("pump"), 30, 40, "default")
    fit = ddn.learn(network, logs, fixed=["vibration", "bearing.initial"])
    tables = {"wear", "load.next", "bearing.next", "seal.initial", "seal.next", "drip.reading", "oil_sample.reading"}
    assert {row["table"] for row in fit.records()} == tables
    assert fit.network.parameters["scale"] == 2 and fit.network.parameters["wear"] != 0.2
    assert ddn.learn(network, logs, fixed="wear", iterations=2).network.parameters["wear"] == 0.2
    with pytest.raises(ddn.DDNError, match="did you mean 'vibration'"):
        ddn.learn(network, logs, fixed="vibraton")


@pytest.mark.parametrize("last", ["1 - stay - one", "two"])
def test_parameters_tie_rules_and_keep_their_sum(last):
    rules = [{"if": {"x": k}, "then": {k: "stay", (k + 1) % 5: "one", (k + 2) % 5: last}} for k in range(5)]
    state = {"x": {"values": list(range(5)), "observed": True, "initial": 0, "next": rules}}
    network = network_of(parameters={"stay": 0.3, "one": 0.3, "two": 0.4}, state=state)
    log = ddn.Log.from_rows(network, [{"x": x % 5} for x in np.cumsum([0] * 7 + [1] * 12 + [2])])
    fit = ddn.learn(network, log, **EXACT)
    assert [fit.network.parameters[name] for name in ("stay", "one")] == pytest.approx([0.35, 0.6], abs=1e-9)
    assert fit.network.document()["state"]["x"]["next"][4]["then"] == {"4": "stay", "0": "one", "1": last}


def test_copies_are_tied_and_a_difference_has_its_own_parameter():
    wears = [{"if": {"x": "ok"}, "then": ["exp(-1 / life)", "1 - exp(-1 / life)"]}, {"then": [0.5, 0.5]}]
    fan = {"count": 4, "parameters": {"life": 5}, "differences": {"4": {"life": 2}}}
    fan["state"] = {"x": {"values": ["ok", "bad"], "observed": True, "initial": "ok", "next": wears}}
    network = network_of(components={"fan": fan})
    (log,) = simulated(network, 1, 200, "default")
    after = log.readings[-200:]
    before = np.vstack([[0] * 4, after[:-1]])
    lives = [-1 / np.log(1 - after[:, own][before[:, own] == 0].mean()) for own in (slice(3), slice(3, 4))]
    fit = ddn.learn(network, log, **EXACT)
    assert fitted(fit, "fan.life") + fitted(fit, "fan[4].life") == pytest.approx(lives, rel=1e-6)
    learned = fit.network.document()["components"]["fan"]["state"]["x"]["next"]
    assert learned[1]["then"][1] == pytest.approx(after[before == 1].mean())


def numerical_optimum(network_at, start, logs):
    def misfit(numbers):
        tracker = ddn.Filter(network_at(*numbers))
        return -sum(tracker.run(log).log_likelihood for log in logs)

    return optimize.minimize(misfit, start, bounds=[(0.01, 0.45 if max(start) < 0.45 else 9)] * len(start), tol=1e-9)


def test_noisy_causes_reach_the_likelihoods_peak():
    def network_at(first, second, worst, leak):
        coin = {"values": ["no", "yes"], "observed": True, "initial": "no", "next": [0.5, 0.5]}
        causes = [{"if": {"a": "yes"}, "then": first}, {"if": {"b": "yes"}, "then": second}]
        graded = [{"if": {"a": "yes"}, "then": {"0": 1 - worst, "2": worst}}]
        sensors = {
            "smoke": {"values": ["no", "yes"], "reading": {"noisy_or": {"causes": causes}}},
            "noise": {"values": [0, 1, 2], "reading": {"noisy_max": {"leak": [1 - leak, leak, 0], "causes": graded}}},
        }
        return network_of(state={"a": coin, "b": coin}, sensors=sensors)

    logs = simulated(network_at(0.3, 0.2, 0.3, 0.2), 1, 300, "default")
    fit = ddn.learn(network_at(0.1, 0.4, 0.1, 0.4), logs, fixed=["a", "b"], **EXACT)
    learned = fitted(fit, "smoke.reading")[1::2] + fitted(fit, "noise.reading")[1::2]
    assert learned == pytest.approx(numerical_optimum(network_at, learned, logs).x, abs=1e-4)


def gaussian_chain(reading, **sensor):
    state = {"values": ["a", "b"], "initial": [0.5, 0.5], "next": {"given": ["x"], "table": [[0.9, 0.1], [0.2, 0.8]]}}
    rules = [{"if": {"x": value}, "then": then} for value, then in zip("ab", reading, strict=True)]
    return {"state": {"x": state}, "sensors": {"y": {"reading": rules, **sensor}}}


def with_holes(log, share=0.25):
    numbers = log.numbers["y"]
    holed = np.where(np.random.default_rng(0).random(numbers.shape) < share, np.nan, numbers)
    return ddn.Log(log.model, log.actions, log.readings, has_start=True, numbers={"y": holed})


FORMS = {
    "own sd": lambda a, b, c, d: gaussian_chain([{"mean": a, "sd": b}, {"mean": c, "sd": d}]),
    "shared sd": lambda a, b, c, d: (
        gaussian_chain([{"mean": [a, b]}, {"mean": ["far", "far"]}], columns=["u", "v"], sd=d)
        | {"parameters": {"far": c}}
    ),
    "parameters": lambda a, b, c, d: (
        gaussian_chain([{"mean": "a", "sd": "b"}, {"mean": "a + c", "sd": "b * d"}])
        | {"parameters": {"a": a, "b": b, "c": c, "d": d}}
    ),
    "covariance": lambda a, b, c, d: (
        gaussian_chain(
            [{"mean": ["a", 1]}, {"mean": ["4 * a", 4]}], columns=["u", "v"], covariance=[[b + d * d, d], [d, c + 1]]
        )
        | {"parameters": {"a": a}}
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["own sd", "parameters", *slow(["shared sd", "covariance"])])
def test_gaussian_sensors_reach_the_likelihoods_peak(form):
    def network_at(*numbers):
        return network_of(**FORMS[form](*numbers))

    logs = [with_holes(log) for log in simulated(network_at(1, 1, 4, 1.5), 1, 150, "default")]
    fit = ddn.learn(network_at(0.5, 2, 3, 1), logs, fixed="x", **EXACT)
    assert np.diff(fit.history).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(-numerical_optimum(network_at, [1, 1, 4, 1.5], logs).fun, abs=1e-4)
    assert np.diff(ddn.learn(network_at(0.5, 2, 3, 1), logs, prior=5).history).min() > -1e-9


def test_a_history_that_the_filter_all_but_loses_is_still_counted():
    document = gaussian_chain([{"mean": 0}, {"mean": 100}], sd=1)
    document["state"]["x"]["next"] = KEEPS
    network = network_of(**document)
    log = ddn.Log.from_rows(network, [{"y": y} for y in (0, 100, 101, 99)])
    fit = ddn.learn(network, log, iterations=1, **PLAIN)
    assert fit.history[0] == pytest.approx(np.log(0.5) + stats.norm(100).logpdf([0, 100, 101, 99]).sum())
    assert fitted(fit, "y.reading") == pytest.approx([0, 75, np.std([0, 100, 101, 99])])


@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_constant_column_or_one_row_gives_a_sound_fit(rows, prior):
    network = network_of(
        **gaussian_chain([{"mean": [0, 0], "sd": [1, 2]}, {"mean": [3, 3]}], columns=["u", "v"], covariance=np.eye(2))
    )
    log = ddn.Log.from_rows(network, [{"u": 2.0, "v": row % 3} for row in range(rows)])
    fit = ddn.learn(network, log, prior=prior, iterations=50)
    assert np.isfinite(ddn.Filter(fit.network).run(log).log_likelihood)
    json.dumps([fit.records(), fit.sample(10, warmup=5, chains=2).records()], allow_nan=False)
    assert fit.thin or rows > 1


def test_a_long_log_goes_through_checkpoints(monkeypatch):
    network = ddn.load("gearbox")
    logs = simulated(network, 2, 90)
    whole = ddn.learn(network, logs, iterations=2)
    monkeypatch.setattr(kernel, "ROOM_CELLS", 1)
    pieces = ddn.learn(network, logs, iterations=2)
    assert pieces.to_frame().fitted.tolist() == pytest.approx(whole.to_frame().fitted.tolist())


def test_a_start_that_cannot_tell_values_apart_is_restarted():
    logs = simulated(network_of(**gaussian_chain([{"mean": 0}, {"mean": 5}], sd=1)), 1, 300, "default")
    document = gaussian_chain([{"mean": 1}, {"mean": 1}], sd=1)
    document["state"]["x"]["next"] = {"given": ["x"], "table": [[0.5, 0.5], [0.5, 0.5]]}
    fit = ddn.learn(network_of(**document), logs)
    assert sorted(fitted(fit, "y.reading")[:2]) == pytest.approx([0, 5], abs=0.3)
    assert max(fit.climbs) > fit.climbs[0] + 50


def test_what_cannot_be_learned_is_refused_by_its_cause(monkeypatch):
    network = network_of(
        horizon=3, state={"x": {"values": ["a", "b"], "observed": True, "initial": [0.5, 0.5], "next": KEEPS}}
    )

    def log(values):
        return ddn.Log.from_rows(network, [{"x": value} for value in values])

    for logs, options, message in [
        ([log("aa"), log("ab")], {}, "row 2: the model holds x=b impossible"),
        (log("aaaa"), {}, "past the model's horizon"),
        (log([None]), {}, "no readings"),
        ([], {}, "no readings"),
        ({"a": 1}, {}, "read_log"),
        (log([[1, 2]]), {}, "not likelihoods"),
        (log("a"), {"fixed": "x"}, "nothing to learn"),
        (log("a"), {"prior": -1}, "`prior`"),
        (log("a"), {"held_out": 0.5}, "only one"),
    ]:
        with pytest.raises(ddn.DDNError, match=message):
            ddn.learn(network, logs, **options)
    monkeypatch.setattr(layout, "MOST_MOVES", 3)
    with pytest.raises(ddn.TooLargeError, match="record x in every row"):
        ddn.learn(network, log(["a", None, None]))


def test_the_saved_file_keeps_its_comments_and_marks_thin_rows(tmp_path):
    pump, source = ddn.load("pump"), ddn.bundled_networks()["pump"].read_text()
    fit = ddn.learn(pump, simulated(pump, 5, 20))
    fit.save(tmp_path / "once.yaml", like="pump")
    text = (tmp_path / "once.yaml").read_text()
    assert len(text.splitlines()) == len(source.splitlines()) and "# order matters" in text
    assert text.count("# little data: ") == len(fit.thin) > 0
    again = ddn.learn(ddn.load(tmp_path / "once.yaml"), simulated(pump, 5, 20))
    again.save(tmp_path / "twice.yaml", like=tmp_path / "once.yaml")
    assert (tmp_path / "twice.yaml").read_text().count("# little data: ") == len(again.thin)
    with pytest.raises(ddn.DDNError, match="started from"):
        again.save(tmp_path / "once.yaml", like=tmp_path / "once.yaml")


@pytest.mark.parametrize("name", ["fitted.yaml", "fitted.json"])
@pytest.mark.parametrize("second", ["*coin", "[0.5, 0.5]", "{table: coin.csv}", "{cells: [[é, 0.5], [b, 0.5]]}"])
def test_every_way_of_writing_a_table_is_saved_with_its_own_numbers(tmp_path, second, name):
    (tmp_path / "coin.csv").write_text("0.5,0.5")
    lines = [
        "# café",
        "state:",
        "  x: {values: [é, b], observed: yes, initial: &coin [0.5, 0.5],",
        f"    next: {second}}}",
    ]
    (tmp_path / "model.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    network = ddn.load(tmp_path / "model.yaml")
    log = ddn.Log.from_rows(network, [{"step": "start", "x": "b"}, {"x": "é"}, {"x": "é"}, {"x": "é"}])
    ddn.learn(network, log).save(tmp_path / name, like=tmp_path / "model.yaml")
    (state,) = ddn.load(tmp_path / name).compile().states
    assert [*state.initial.weights, *state.transition.weights] == pytest.approx([0.25, 0.75, 0.875, 0.125])
    assert ("café" in (tmp_path / name).read_text()) == (name == "fitted.yaml" and "0.5" in second)


def textbook_baum_welch(start, moves, emissions, sequences):
    counts = [np.zeros_like(each) for each in (start, moves, emissions)]
    for symbols in sequences:
        forward, backward = [start * emissions[:, symbols[0]]], [np.ones(len(start))]
        for symbol, later in zip(symbols[1:], symbols[:0:-1], strict=True):
            forward.append(forward[-1] @ moves * emissions[:, symbol])
            backward.insert(0, moves @ (emissions[:, later] * backward[0]))
        states = np.array(forward) * backward / forward[-1].sum()
        counts[0] += states[0]
        np.add.at(counts[2].T, symbols, states)
        counts[1] += moves * (np.array(forward[:-1]).T @ (emissions.T[symbols[1:]] * backward[1:])) / forward[-1].sum()
    return [each / each.sum(axis=-1, keepdims=True) for each in counts]


@pytest.mark.parametrize("states", [3, 12])
def test_a_plain_hmm_follows_baum_welch(states):
    random = np.random.default_rng(0)
    tables = [random.dirichlet(np.ones(states)), *(random.dirichlet(np.ones(n), states) for n in (states, 4))]
    network = network_of(
        state={
            "x": {"values": list(range(states)), "initial": tables[0], "next": {"given": ["x"], "table": tables[1]}}
        },
        sensors={"y": {"values": list(range(4)), "reading": {"given": ["x"], "table": tables[2]}}},
    )
    sequences = [random.integers(4, size=length) for length in (2, 30, 90)]
    logs = [
        ddn.Log.from_rows(network, [{"step": "start", "y": each[0]}, *({"y": y} for y in each[1:])])
        for each in sequences
    ]
    for _ in range(8):
        tables = textbook_baum_welch(*tables, sequences)
    learned = ddn.learn(network, logs, iterations=8, **PLAIN).to_frame().fitted
    assert learned.tolist() == pytest.approx(np.concatenate([each.ravel() for each in tables]), abs=1e-12)


def test_copies_with_other_readings_pool_the_spread_that_they_share():
    fan = {"count": 2, "sensors": {"y": {"sd": 1, "reading": {"mean": 0}}}}
    fan["differences"] = {"2": {"sensors": {"y": {"reading": {"mean": 10}}}}}
    network = network_of(state={"x": {"values": ["a"], "initial": "a", "next": "a"}}, components={"fan": fan})
    log = ddn.Log.from_rows(network, [{"fan1.y": 1, "fan2.y": 17}, {"fan1.y": 3, "fan2.y": 23}])
    model = ddn.learn(network, log, **EXACT).network.compile()
    assert [each.means.item() for each in model.densities.values()] == pytest.approx([2, 20])
    assert [each.covariances.item() for each in model.densities.values()] == pytest.approx([5, 5])


def test_a_number_from_a_sensor_that_was_not_asked_is_refused():
    document = gaussian_chain([{"mean": 0}, {"mean": 5}], sd=1, when={"look": "yes"})
    network = network_of(decisions={"look": {"options": ["no", "yes"], "default": "no"}}, **document)
    rows = [{"look": "yes", "y": 0.5}, {}, {"look": "yes", "y": 4}]
    log = ddn.Log.from_rows(network, rows)
    assert ddn.learn(network, log).start_log_likelihood == pytest.approx(ddn.Filter(network).run(log).log_likelihood)
    with pytest.raises(ddn.EvidenceError, match=r"row 4.*does not read"):
        ddn.learn(network, ddn.Log.from_rows(network, [*rows, {"y": 1}]))
