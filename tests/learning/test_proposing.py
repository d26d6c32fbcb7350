import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from tests.marks import quick, slow

RECORDS = Path(__file__).parent / "records"
LEAVES = [0.08, 0.15, 0.3]
HEAT = [60, 66, 75, 90]
KNOCKS = [0.05, 0.3, 0.7, 0.9]


def fleet(units=60, rows=40, jobs=False, seed=0):
    """Three stages and failure, simulated without ddn. Without `jobs`, a log stops at failure or after `rows`."""
    random, table = np.random.default_rng(seed), []
    for unit in range(units):
        stage = 0
        for day in range(rows):
            job = random.choice(["none", "clean", "swap"], p=[0.5, 0, 0.5] if stage == 3 else [0.88, 0.1, 0.02])
            stage = 0 if jobs and job == "swap" else stage + (stage < 3 and random.random() < LEAVES[stage])
            table.append(
                {"unit": f"m{unit}", "day": day, "site": unit % 7, "volts": 230}
                | {"heat": round(random.normal(HEAT[stage], 2), 2)}
                | {"noise": "knock" if random.random() < KNOCKS[stage] else "hum"}
                | {"status": "down" if stage == 3 else "up"}
                | ({"job": job} if jobs else {})
            )
            if stage == 3 and not jobs:
                break
    return pd.DataFrame(table)


def leaving(network):
    rules = [rule for rule in network.document()["state"]["stage"]["next"] if "stage" in rule["if"]][:-1]
    return [1 - rule["then"][rule["if"]["stage"]] for rule in rules]


def life(network):
    return ddn.forecast(network, event="stage=failed").mean_steps


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.mark.slow
def test_it_finds_the_stages_though_most_units_have_not_failed():
    log = fleet(300, rows=16)
    assert (log.status == "down").sum() < 150
    proposal = ddn.propose(log, failure="status=down")
    assert proposal.stages == 3 == min(proposal.records(), key=lambda row: row["bic"])["stages"]
    assert proposal.left_out == {"day": "a time", "site": "constant within each unit", "volts": "constant"}
    assert leaving(proposal.network) == pytest.approx(LEAVES, rel=0.2)
    assert life(proposal.network) == pytest.approx(sum(1 / np.array(LEAVES)), rel=0.1)
    sensors = proposal.network.document()["sensors"]
    assert [rule["then"]["mean"] for rule in sensors["heat"]["reading"]] == pytest.approx(HEAT, abs=0.5)
    knock = sensors["noise"]["values"].index("knock")
    assert [rule["then"][knock] for rule in sensors["noise"]["reading"]] == pytest.approx(KNOCKS, abs=0.08)


def test_the_technician_is_no_sign_of_wear():
    proposal = ddn.propose(RECORDS / "technician.csv", failure="status=down")
    assert proposal.stages == 3 and "Left out (no sign that it tells of failure): technician." in proposal.summary()
    assert proposal.fit.converged
    network = proposal.network
    left = 3.505  # by direct maximisation of this log's likelihood; it was drawn from a model that gives 3.33
    for technician in ("T1", "T3"):
        now = pd.DataFrame({"heat": [60, 66, 75, 75], "status": "up", "technician": technician})
        belief = ddn.Filter(network).run(ddn.read_log(network, now)).belief
        assert ddn.forecast(network, belief, event="stage=failed").mean_steps == pytest.approx(left, rel=0.01)


@pytest.mark.parametrize(("units", "failure"), [(12, "status=down"), (80, None), *slow([(80, "status=down")])])
def test_only_the_columns_that_tell_of_failure_are_used(units, failure):
    log, random = fleet(units), np.random.default_rng(1)
    count, lengths = len(log), log.groupby("unit").day.transform("size")
    unrelated = {
        "hiss": random.normal(size=count),
        "ambient": np.sin(np.arange(count) / 9),
        "load": random.normal(size=count).cumsum(),
        "crew": np.array(list("abc"))[(random.random(count) < 0.1).cumsum() % 3],
        "ticket": random.integers(10**5, 10**6, count),
    }
    leaks = {
        "downtime": (log.status == "down") * random.uniform(1, 9, count),
        "fault": np.where(log.status == "down", random.choice(["E1", "E2"], count), None),
        "warranty": np.minimum(lengths - log.day, 6),
        "used": ((log.day + 1) / (lengths - 1).clip(1)).round(3),
    }
    log = log.assign(**unrelated, **leaks) if failure else log.assign(**unrelated).drop(columns="status")
    proposal = ddn.propose(log, 3, failure=failure)
    assert proposal.left_out.keys() - {"day", "site", "volts", "noise"} == {*unrelated, *(leaks if failure else ())}
    assert units < 20 or "noise" not in proposal.left_out
    assert "load" not in ddn.propose(log, 1, columns=["heat", "load"], failure=failure).left_out


def test_with_no_telling_column_the_model_has_only_the_lives():
    log = fleet(60, rows=500)[["unit", "day", "status"]]
    proposal = ddn.propose(log.assign(hiss=np.random.default_rng(0).normal(size=len(log))), failure="status=down")
    assert "hiss" in proposal.left_out and life(proposal.network) == pytest.approx(len(log) / 60, rel=0.05)


@pytest.mark.parametrize(
    "change",
    [
        lambda lives: lives,
        lambda lives: lives.sort_values("time"),
        lambda lives: lives.sort_values(["event", "time"]).reset_index(),
        lambda lives: lives.rename(columns={"time": "Lebensdauer"}).sort_values("Lebensdauer"),
        lambda lives: lives.assign(time=lives.time * 17.3, make=np.repeat(["a", "b"], 100))[:150],
        lambda lives: lives.assign(bought=pd.Timestamp("2001") + pd.to_timedelta(lives.time.cumsum(), unit="D")),
        lambda lives: lives.assign(unit=range(200), load=np.random.default_rng(0).normal(size=200)),
        lambda lives: lives.assign(serial=[f"p{k}" for k in range(200)], event=lives.event * (lives.time < 15)),
    ],
)
def test_a_life_table_is_refused_as_one(change):
    lives = change(pd.read_csv(RECORDS / "lives.csv"))
    for settings in ({"failure": "event=1"}, {"failure": "event=1", "step_length": 1}):
        with pytest.raises(ddn.DDNError, match="life table"):
            ddn.propose(lives, **settings)
    with pytest.raises(ddn.DDNError, match="life table"):
        ddn.propose(lives.drop(columns="event").sample(frac=1, random_state=0), ends_in_failure=True)


@pytest.mark.parametrize("heading", ["time", "hours_between_failures"])
def test_a_life_table_may_have_several_lives_a_unit(heading):
    lives = pd.read_csv(RECORDS / "lives.csv").rename(columns={"time": heading}).assign(unit=np.arange(200) // 4)
    with pytest.raises(ddn.DDNError, match="life table"):
        ddn.propose(lives, failure="event=1")


def test_short_histories_in_any_order_are_not_a_life_table():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"unit": np.arange(90) // 3, "week": np.arange(90) % 3, "hum": random.normal(size=90)})
    log = log.assign(status=np.where(log.week == 2, "down", "up")).sample(frac=1, random_state=0)
    assert ddn.propose(log, 2, failure="status=down", columns=["hum"]).stages == 2


def test_sorted_lifetimes_are_not_one_units_wear():
    with pytest.raises(ddn.DDNError, match="life table"):
        ddn.propose(pd.DataFrame({"Lifetime": np.sort(np.random.default_rng(0).weibull(2, 50))}), ends_in_failure=True)


def test_one_history_with_no_times_is_not_a_life_table():
    log = fleet(1, rows=400, jobs=True)[["heat", "status"]]
    assert ddn.propose(log, 3, failure="status=down").left_out == {}


@pytest.mark.parametrize(("shortest", "stages", "speeds"), quick(2, [(6, 30, 3), (3, 14, 1), (10, 40, 2)]))
def test_stages_that_no_life_can_reach_do_not_lengthen_it(shortest, stages, speeds):
    random = np.random.default_rng(0)
    lengths = random.integers(shortest, 13, 30)
    wear = np.concatenate([np.linspace(0, 1, each) for each in lengths])
    log = pd.DataFrame({"unit": np.arange(30).repeat(lengths), "heat": random.normal(60 + 30 * wear, 2)})
    proposal = ddn.propose(log, stages, speeds=speeds, ends_in_failure=True)
    forecast = ddn.forecast(proposal.network, event="stage=failed", steps=20)
    assert forecast.probability_by_step[20] > 0.998 and forecast.mean_steps == pytest.approx(lengths.mean(), rel=0.05)
    assert proposal.stages == 11 and "No life is long enough" in proposal.warnings[-1]


def test_rows_in_any_order_give_one_model_and_one_wear_index():
    log = fleet(20, rows=500)
    mixed = log.sort_values("day", ascending=False, kind="stable")
    assert life(ddn.propose(mixed, 3, failure="status=down").network) == pytest.approx(len(log) / 20, rel=0.05)
    index = ddn.WearIndex.fit(log, baseline_rows=2)
    assert index.added_to(mixed).wear.tolist() == pytest.approx(index.added_to(log).wear[mixed.index].tolist())


@pytest.mark.slow
def test_three_ways_to_show_failure_agree():
    log = fleet(30, rows=500)
    shown = ddn.propose(log, 3, failure="Status = DOWN")
    marked = ddn.propose(log.replace("up", None), 3, failure="status=down")
    ended = ddn.propose(
        [log[log.site < 3], log[log.site >= 3].rename(columns=str.title)],
        3,
        columns=["heat", "noise"],
        ends_in_failure=True,
    )
    assert life(shown.network) == pytest.approx(len(log) / 30, rel=0.05)
    assert [life(marked.network), life(ended.network)] == pytest.approx([life(shown.network)] * 2)
    assert "A blank status was taken as no failure" in marked.warnings[0]
    refitted = ddn.learn(marked.network, ddn.read_logs(marked.network, log.replace("up", None)))
    assert life(refitted.network) == pytest.approx(life(shown.network), rel=0.01)


def test_it_tells_the_jobs_that_renew_in_either_order_of_rows():
    log = fleet(25, jobs=True)
    proposal = ddn.propose(log, 3, failure="status=down", decision="job")
    assert proposal.renewals == ("swap",)
    assert proposal.network.document()["state"]["stage"]["next"][0]["then"]["s1"] > 0.95
    responses = log.assign(job=log.groupby("unit").job.shift(-1))
    settings = {"failure": "status=down", "decision": "job", "renewals": ["swap"]}
    other = ddn.propose(responses, 3, order="readings-first", **settings)
    assert leaving(other.network) == pytest.approx(leaving(proposal.network), rel=0.1)
    unsaid = ddn.propose(responses, 3, **settings)
    assert "--order readings-first" in unsaid.warnings[0] and leaving(unsaid.network) == leaving(other.network)


def tended_fleet():
    """Most units are overhauled in the last stage, before they fail."""
    random, table = np.random.default_rng(1), []
    for unit in range(12):
        stage = 0
        for day in range(120):
            is_due = stage == 3 or (stage == 2 and random.random() < 0.6)
            stage = 0 if is_due else stage + (random.random() < LEAVES[stage])
            heat = round(random.normal(HEAT[stage], 3), 1)
            table.append([unit, day, "overhaul" if is_due else "none", heat, "down" if stage == 3 else "up"])
    return pd.DataFrame(table, columns=["unit", "day", "work", "heat", "status"])


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda log: log, {"failure": "status=down"}),
        (lambda log: log.replace("none", None), {"failure": "status=down", "columns": ["heat"]}),
        (lambda log: log.assign(work=log.groupby("unit").work.shift(-1)), {"failure": "status=down"}),
        (lambda log: log.assign(work=(log.work != "none") * 1, heat=-log.heat).drop(columns="status"), {}),
        (lambda log: log.assign(heat=np.where(log.heat > 64, "hot", "cool")), {"failure": "status=down"}),
    ],
)
def test_renewals_that_were_not_named_are_asked_for(change, settings):
    with pytest.raises(ddn.DDNError, match="--decision work"):
        ddn.propose(change(tended_fleet()), 3, **settings)


def test_a_calendar_is_no_job():
    log = fleet(50, rows=500, seed=4)
    log = log.assign(weekday=np.array(list("MTWRFSU"))[log.day % 7], closed=np.where(log.day % 7 > 4, "yes", "no"))
    assert {"weekday", "closed"} <= ddn.propose(log, 3, failure="status=down").left_out.keys()


def test_named_renewals_do_not_lengthen_a_life():
    proposal = ddn.propose(tended_fleet(), 3, failure="status=down", decision="work")
    assert life(proposal.network) == pytest.approx(sum(1 / np.array(LEAVES)), rel=0.15)


def test_a_short_log_in_which_no_column_passes_is_refused():
    log = fleet(8, rows=500)[["unit", "day", "status"]]
    log = log.assign(crew=np.array(list("abc"))[np.arange(len(log)) // 11 % 3])
    with pytest.raises(ddn.DDNError, match=r"\(crew\).*--column"):
        ddn.propose(log, failure="status=down")


def test_repairs_that_the_log_omits_become_a_way_back():
    log = fleet(25, jobs=True).drop(columns="job")
    back = ddn.propose(log, 3, failure="status=down").network.document()["state"]["stage"]["next"][-1]["then"]
    after = log.groupby("unit").status.shift(-1)[log.status == "down"].dropna()
    assert back["s1"] == pytest.approx((after == "up").mean(), abs=0.01)


def test_noise_has_one_stage():
    proposal = ddn.propose(pd.DataFrame({"hum": np.random.default_rng(0).normal(size=200)}))
    assert proposal.stages == 1
    assert "no stages of wear" in proposal.warnings[0]


def test_a_fault_code_among_the_numbers_is_left_out():
    log = fleet(5)
    log.loc[7, "heat"] = -9999
    proposal = ddn.propose(log, 2)
    assert "heat reads -9999" in proposal.warnings[0]
    assert proposal.fit.log_likelihood == pytest.approx(ddn.propose(log.replace(-9999, None), 2).fit.log_likelihood)


def test_awkward_columns_and_units_give_a_sound_fit(tmp_path):
    log, random = fleet(12), np.random.default_rng(1)
    count = len(log)
    log = log.assign(
        kelvin=log.heat + 273.15,
        stage=np.where(random.random(count) < 0.5, np.nan, 1e9 + random.normal(size=count)),
        grade=(log.heat > 63) * 1 + (log.heat > 70),
        remark=[f"note {k}" for k in range(count)],
        maintained=None,
    )
    log = pd.concat([log, log[:1].assign(unit="new"), log[log.status == "down"][:1].assign(unit="dud")])
    proposal = ddn.propose(log, 3, failure="status=down")
    assert {"kelvin": "determined by other columns", "maintained": "empty"}.items() <= proposal.left_out.items()
    proposal.save(tmp_path / "model.yaml")
    network = ddn.load(tmp_path / "model.yaml")
    runs = ddn.Filter(network).run_many(ddn.read_logs(network, log))
    assert sum(each.log_likelihood for each in runs) == pytest.approx(proposal.fit.log_likelihood, abs=0.1)
    assert ddn.Filter(network).update(runs[-2].belief, {}, {"grade": 7, "heat": 75})[0]["stage_2"]["s3"] > 0.5


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda log: log[:4], {}, "too little data: 4 rows"),
        (lambda log: log[:0], {}, "too little data: 0 rows"),
        (lambda log: log[:30], {"stages": 20}, "ask for at most 10"),
        (lambda log: log, {"stages": 0}, "`stages` is a whole number"),
        (lambda log: log, {"speeds": 9}, "5 units cannot show 9"),
        (lambda log: log[["unit", "day", "volts"]], {}, r"no column can serve as a sensor: day \(a time\), volts"),
        (lambda log: log, {"failure": "status=broken"}, "no row shows a failure in status.*up, down"),
        (lambda log: log.assign(Heat=log.day), {}, "heat, Heat differ only in case"),
        (lambda log: log, {"failure": "down"}, "COLUMN=VALUE"),
        (lambda log: log, {"failure": "volts=230"}, "no working life"),
        (lambda log: log, {"failure": "status=down", "ends_in_failure": True}, "only one of the two"),
        (lambda log: log, {"columns": ["haet"]}, "did you mean 'heat'"),
        (lambda log: log, {"decision": "volts"}, "volts never changes"),
        (lambda log: log, {"decision": "heat"}, "different values"),
        (lambda log: log, {"renewals": ["swap"]}, "name its column too"),
        (lambda log: log, {"decision": "noise", "renewals": ["swap"]}, "unknown option 'swap'"),
        (lambda log: log.rename(columns={"unit": "motor"}), {}, "--unit-column motor"),
        (lambda log: log.assign(heat=log.heat.astype(object).mask(log.index == 7, "ERR")), {}, "heat.*ERR"),
    ],
)
def test_a_log_that_cannot_serve_is_refused_with_the_reason(change, settings, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.propose(change(fleet(5)), **settings)


def test_the_command_leads_from_a_log_to_advice(tmp_path):
    log, model = tmp_path / "log.csv", tmp_path / "model.yaml"
    table = fleet(20).rename(columns={"unit": "motor"})
    table.to_csv(log, index=False)
    options = ["--failure", "status=down", "--unit-column", "motor"]
    assert "Left out (constant): volts." in run("propose", log, "-o", model, *options).output
    assert json.loads(run("propose", log, "-o", model, "--stages", 3, "--json", *options).output)["stages"] == 3
    text = model.read_text()
    assert len(text.splitlines()) < 50
    head, _, costs = text.partition("# utilities:")
    model.write_text(head + "utilities:" + costs.replace("# ", ""))
    first = table[table.motor == table[table.status == "down"].motor.iloc[0]]
    for rows, job in ((first[:1], "none"), (first[:-1], "replace")):
        rows.to_csv(tmp_path / "now.csv", index=False)
        advice = run("decide", model, tmp_path / "now.csv", "--horizon", 2, "--json")
        assert json.loads(advice.output)["action"] == {"maintain": job}


def test_a_log_is_never_overwritten(tmp_path):
    log = tmp_path / "log.json"
    fleet(5).to_json(log, orient="records", lines=True)
    before = log.read_bytes()
    assert run("propose", log, "-o", log).exit_code == 2
    with pytest.raises(ddn.DDNError, match="choose another name"):
        ddn.propose(log, 2).save(log)
    assert log.read_bytes() == before


def test_a_wear_index_and_speeds_recover_each_units_own_pace():
    random, tables = np.random.default_rng(0), []
    for unit in range(30):
        wear, baseline = np.linspace(0, 1, [40, 80][unit % 2]) ** 3, random.uniform(-0.3, 0.3)
        level, shared = baseline + (1 - baseline) * wear, random.normal(size=len(wear))
        columns = {"a": 5 + level + shared + random.normal(0, 0.02, len(wear)), "b": shared, "truth": wear}
        tables.append(pd.DataFrame(columns).assign(unit=unit))
    log = pd.concat(tables, ignore_index=True)
    indexed = ddn.WearIndex.fit(log, ["a", "b"], baseline_rows=10).added_to(log)
    assert np.abs(indexed.wear - log.truth).mean() < 0.04
    network = ddn.propose(indexed, 20, speeds=2, columns=["wear"], ends_in_failure=True).network
    for whole, left in zip(ddn.read_logs(network, indexed), (10, 20), strict=False):
        belief = ddn.Filter(network).run(whole.head(3 * left)).belief
        assert ddn.forecast(network, belief, event="stage=failed").mean_steps == pytest.approx(left, rel=0.25)
    with pytest.raises(ddn.DDNError, match="too little data for a wear index"):
        ddn.WearIndex.fit(log, baseline_rows=50)
