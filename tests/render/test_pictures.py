from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib import pyplot, rc_context
from matplotlib.quiver import Quiver

import ddn
from ddn.cli import main
from ddn.errors import DDNError, TooLargeError
from ddn.model.grid import Grid
from ddn.render.labels import assignment_lines, figure
from ddn.wording import percent

AWKWARD = [r"_$\frac{$", "<b>&amp;", '"a\\N']


def texts_of(picture):
    with rc_context({"svg.fonttype": "none"}):
        root = ElementTree.fromstring(picture.svg())
    return ["".join(each.itertext()) for each in root.iter("{http://www.w3.org/2000/svg}text")]


def guessing(values, observed=False):
    """Each option pays in the state of the same name."""
    network = ddn.DynamicDecisionNetwork(discount=0.5)
    network.add_decision("guess", values)
    even = [1 / len(values)] * len(values)
    network.add_state("truth", values, initial=even, next=even, observed=observed)
    network.add_sensor(
        "hint", values, reading={"given": ["truth"], "table": (np.eye(len(values)) / 2 + even[0] / 2).tolist()}
    )
    network.add_utility("prize", {"given": ["guess", "truth"], "table": np.eye(len(values)).tolist()})
    return network


def board(vertical, horizontal, options=("back", "on")):
    """The second option moves on along the first variable, and the last place pays."""
    network, places = ddn.DynamicDecisionNetwork(discount=0.5), ["a", "b", "c"]
    network.add_decision("move", list(options))
    table = [np.eye(3)[[0, 0, 1]].tolist(), np.eye(3)[[1, 2, 2]].tolist()]
    network.add_state(vertical, places, initial="a", observed=True, next={"given": ["move", vertical], "table": table})
    stay = {"given": [horizontal], "table": [[1, 0], [0, 1]]}
    network.add_state(horizontal, AWKWARD[:2], initial=[0.5, 0.5], observed=True, next=stay)
    network.add_utility("prize", [{"if": {vertical: "c"}, "then": 1}])
    return network


def arrows_of(plot):
    (arrows,) = [each for each in plot.axes.collections if isinstance(each, Quiver)]
    moves = zip(arrows.X, arrows.Y, arrows.U, arrows.V, strict=True)
    return {(round(x), round(y)): (np.sign(across), np.sign(up)) for x, y, across, up in moves}


def test_the_tree_shows_values_readings_and_next_decisions():
    texts = texts_of(ddn.draw_plan(ddn.Agent(ddn.load("tiger")).decide(horizon=3), depth=3))
    assert {"value 2.3098", "growl = left", "50%", "74.5%", "25.5%", "open_right"} <= set(texts)
    assert texts.count("growl = left") == 3 and any(text.startswith("Exact values") for text in texts)


def test_the_tree_sums_up_what_it_cuts_off():
    advice = ddn.Agent(ddn.load("pump")).decide(horizon=2)
    texts = texts_of(ddn.draw_plan(advice, width=2))
    rest = sum(branch.probability for branch in advice.plan().branches[2:])
    assert {"4 more", "other readings", percent(rest)} <= set(texts)
    assert f"the best has value {figure(advice.alternatives[2].value, 5)}" in texts


def test_a_policy_graph_that_is_cut_short_says_so():
    network = ddn.load("tiger")
    solution = ddn.solve(network, "incremental_pruning")
    whole, cut = (" ".join(texts_of(ddn.draw_policy(network, solution, nodes=nodes))) for nodes in (5, 3))
    assert "tiger: left 0.97, right 0.03" in whole and "Cut short" not in whole
    assert "Cut short at 3 nodes" in cut and "0.97" not in cut and "open_left" in cut


@pytest.mark.slow
def test_a_tangled_policy_is_cut_to_a_page():
    source = ddn.draw_policy(ddn.load("pump"), ddn.solve(ddn.load("pump"), "informed")).source
    assert "Cut short" in source and 5 < source.count("dir=none") <= 25
    assert "maintain = repair" in source and "maintain = none" not in source


def test_transitions_show_every_move_or_only_the_policys():
    network = ddn.load("maintenance")
    assert {"continue: 0.08", "maintain: 0.8", "replace: 1"} <= set(texts_of(ddn.draw_transitions(network)))
    chosen = [text for text in texts_of(ddn.draw_transitions(network, "qmdp")) if text[0].isdigit()]
    assert sorted(chosen) == ["0.02", "0.08", "0.2", "0.8", "0.9", "1"]


def test_the_values_are_tigers_vectors():
    network = ddn.load("tiger")

    def vectors(policy):
        lines = ddn.draw_values(network, policy).axes.lines
        return np.array(sorted(tuple(line.get_ydata()) for line in lines if list(line.get_xdata()) == [0, 1]))

    assert vectors("myopic") == pytest.approx(np.array([(-100, 10), (-1, -1), (10, -100)]))
    assert len(vectors(None)) == 9 and vectors(None)[4] == pytest.approx([19.3714] * 2, abs=1e-3)


def test_each_region_holds_the_beliefs_at_which_its_action_is_best():
    plot = ddn.draw_regions(guessing(["p", "q", "r"]), "myopic")
    assert [text.get_text() for text in plot.axes.get_legend().get_texts()] == ["p", "q", "r"]
    corners = {text.get_text(): np.array(text.get_position()) for text in plot.axes.texts}
    for belief in np.random.default_rng(0).dirichlet([6] * 3, 40):
        if np.diff(np.sort(belief))[-1] > 0.1:
            point = belief @ [corners[name] for name in "pqr"]
            inside = [region.get_paths()[0].contains_point(point) for region in plot.axes.collections]
            assert inside == (belief == belief.max()).tolist()


def test_the_grid_shows_the_textbook_policy():
    plot = ddn.draw_grid(ddn.load("grid", {"discount": 1}))
    north, east, west = (0, 1), (1, 0), (-1, 0)
    assert arrows_of(plot) == {(0, 0): north, (0, 1): north, (2, 1): north} | {
        (x, y): heading for y, heading in ((0, west), (2, east)) for x in range(y == 0, 4 - (y == 2))
    }
    assert {"0.705", "0.655", "0.611", "0.388", "0.918", "goal", "trap"} <= set(texts_of(plot))


@pytest.mark.parametrize(("name", "heading", "inverted"), [("x", (1, 0), False), ("row", (0, 1), True)])
def test_a_grid_of_two_variables(name, heading, inverted):
    plot = ddn.draw_grid(board(name, "lane"))
    assert list(arrows_of(plot).values()) == [heading] * 6
    assert plot.axes.yaxis_inverted() == inverted and set(AWKWARD[:2]) <= set(texts_of(plot))


@pytest.mark.parametrize(
    "names",
    [
        ["x10y2", "x12y3"],
        ["(10, 2)", "(12, 3)"],
        ["s10_2", "s12_3"],
        ["r2c10", "r3c12"],
        ["10-2", "12-3"],
        ["x-1y-1", "x1y0"],
    ],
)
def test_cells_are_read_from_their_names(names):
    assert Grid.of(guessing(names, observed=True).compile()).cells.tolist() == [[0, 0], [2, 1]]


def test_convergence_plots_the_traces():
    solution = ddn.solve(ddn.load("tiger"), precision=1)
    upper, lower = ddn.draw_convergence(solution).axes.lines
    assert list(zip(*lower.get_data(), upper.get_ydata(), strict=True)) == list(solution.trace)
    solved = ddn.solve_mdp(ddn.load("grid").to_mdp(), "value_iteration")
    assert tuple(ddn.draw_convergence(solved).axes.lines[0].get_ydata()) == solved.trace


def test_users_text_is_shown_as_typed():
    two, three = guessing(AWKWARD[:2]), guessing(AWKWARD)
    for picture, names in (
        (ddn.draw_values(two), AWKWARD[:2]),
        (ddn.draw_regions(three), AWKWARD),
        (ddn.draw_policy(three, "myopic"), AWKWARD),
        (ddn.draw_transitions(three), AWKWARD),
        (ddn.draw_plan(ddn.Agent(three).decide(horizon=2)), AWKWARD),
    ):
        assert set(names) <= set(texts_of(picture))


def test_words_and_numbers():
    jobs = {f"job{number}": "none" for number in range(50)} | {"job7": "repair"}
    assert assignment_lines(jobs) == ["job7 = repair", "the other 49: none"]
    assert [figure(each) for each in (9999.7, 123456.7, -0.0, 0.12345)] == ["10,000", "123,457", "0", "0.1235"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: ddn.draw_values(ddn.load("maintenance")), "has 3; draw its regions"),
        (lambda: ddn.draw_regions(ddn.load("pump")), "has 6; draw its policy graph"),
        (lambda: ddn.draw_values(ddn.load("grid")), "nothing is hidden"),
        (lambda: ddn.draw_policy(ddn.load("grid")), "nothing is hidden"),
        (lambda: ddn.draw_policy(ddn.load("tiger"), "random"), "does not value every belief"),
        (lambda: ddn.draw_policy(ddn.load("tiger"), nodes=0), "from 1 to 100"),
        (lambda: ddn.draw_policy(ddn.load("tiger"), ddn.HorizonPlanner(ddn.load("pump"), 1)), "another model"),
        (lambda: ddn.draw_values(ddn.load("tiger"), evidence=ddn.Filter(ddn.load("pump")).start()), "other variables"),
        (lambda: ddn.draw_grid(ddn.load("tiger")), "two observed coordinates"),
        (lambda: ddn.draw_grid(guessing(["s12", "s13"], observed=True)), "'s12' is no cell"),
        (lambda: ddn.draw_grid(guessing(["x0y0", "x999y999"], observed=True)), "at most 10,000 cells"),
        (lambda: ddn.draw_convergence(ddn.solve(ddn.load("tiger"), "qmdp")), "no history"),
        (lambda: ddn.draw_plan(ddn.Agent(ddn.load("tiger")).decide(horizon=1), width=0), "width"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(draw, message):
    with pytest.raises(DDNError, match=message):
        draw()


@pytest.mark.parametrize("size", [20, 61])
def test_a_tangle_of_transitions_is_refused(size):
    with pytest.raises(TooLargeError, match="at most"):
        ddn.draw_transitions(guessing([f"v{number}" for number in range(size)]))


def test_plots_are_saved_without_pyplot(tmp_path):
    plot = ddn.draw_grid(ddn.load("grid"))
    for suffix in ("svg", "png", "PDF"):
        plot.save(tmp_path / f"grid.{suffix}")
    assert not pyplot.get_fignums()
    assert sorted(path.read_bytes()[1:4] for path in tmp_path.iterdir()) == [b"?xm", b"PDF", b"PNG"]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("pump pump_log.csv", "bearing"),
        ("pump pump_log.csv --kind plan --horizon 2 --width 2", "other readings"),
        ("pump pump_log.csv --kind policy --policy qmdp --nodes 2", "Cut short"),
        ("tiger --kind policy --policy {policy}", "open_left"),
        ("tiger --kind values --policy {policy}", "probability that tiger = right"),
        ("maintenance --kind regions", "degraded"),
        ("grid --kind transitions --policy lookahead", "trap"),
        ("grid --kind grid --horizon 3", "lookahead over 3 decisions"),
        ("grid --kind convergence --method value_iteration", "iteration"),
        ("maintenance --kind convergence --time 0.2", "lower bound"),
    ],
)
def test_the_command_reaches_every_kind(arguments, shown, tmp_path):
    ddn.save_policy(ddn.solve(ddn.load("tiger"), "incremental_pruning"), tmp_path / "tiger.npz")
    words = [word.format(policy=tmp_path / "tiger.npz") for word in arguments.split()]
    result = CliRunner().invoke(main, ["draw", *words, "-o", str(tmp_path / "out.svg")], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert shown in (tmp_path / "out.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "name", "message"),
    [
        ("tiger --policy qmdp", "out.svg", "--policy does not apply"),
        ("tiger --kind values --steps 2", "out.svg", "it is for --kind network"),
        ("tiger --kind values", "out.dot", ".svg, .png, .pdf"),
        ("tiger --kind regions", "out.svg", "draw its values"),
    ],
)
def test_the_command_refuses_what_does_not_fit(arguments, name, message, tmp_path):
    result = CliRunner().invoke(main, ["draw", *arguments.split(), "-o", str(tmp_path / name)])
    assert result.exit_code == 2 and message in result.output and not list(tmp_path.iterdir())
