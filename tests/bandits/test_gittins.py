import itertools

import numpy as np
import pytest
from scipy import sparse

import ddn
from ddn.bandits import Bandit, Player, gittins_index, gittins_indices
from ddn.bandits.gittins import index_table
from tests.marks import quick


@pytest.mark.parametrize(
    ("alpha", "beta", "discount", "index"),
    [(1, 1, 0.9, 0.7029), (2, 1, 0.9, 0.8001), (1, 2, 0.9, 0.5001), (1, 1, 0.99, 0.8699), (3, 1, 0, 0.75)],
)
def test_published_indices(alpha, beta, discount, index):
    assert gittins_index(alpha, beta, discount) == pytest.approx(index, abs=5e-5)


def calibrated(alpha, beta, discount, depth):
    """The pay of a sure arm that is as good, by bisection."""
    low, high = 0.0, 1.0
    for _ in range(28):
        pay, values = (low + high) / 2, np.zeros(depth + 1)
        for pulls in reversed(range(depth)):
            means = (alpha + np.arange(pulls + 1)) / (alpha + beta + pulls)
            values = np.maximum(means - pay + discount * (means * values[1:] + (1 - means) * values[:-1]), 0)
        low, high = (pay, high) if values[0] > 0 else (low, pay)
    return low


@pytest.mark.parametrize(
    ("alpha", "beta", "discount", "depth"), quick(1, [(0.5, 0.5, 0.9, 250), (3, 40, 0.95, 450), (12, 5, 0.99, 2000)])
)
def test_an_index_has_its_stated_accuracy(alpha, beta, discount, depth):
    assert -1e-8 < calibrated(alpha, beta, discount, depth) - gittins_index(alpha, beta, discount) < 1e-6


@pytest.mark.parametrize(("prior", "discount"), [((1.0, 1.0), 0.99), ((0.5, 30.0), 0.9), ((2.0, 1.0), 0.0)])
def test_the_table_has_its_stated_accuracy(prior, discount):
    table = index_table(prior, discount, 64)
    for pulls, wins in [(0, 0), (1, 0), (1, 1), (9, 4), (30, 29), (64, 0), (64, 31), (64, 64)]:
        assert -1e-6 < gittins_index(prior[0] + wins, prior[1] + pulls - wins, discount) - table[pulls, wins] < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_the_index_policy_solves_the_joint_problem_of_markov_arms(seed):
    random, sizes = np.random.default_rng(seed), (3, 4, 5)
    arms = [(random.dirichlet(np.full(size, 0.3), size), random.normal(size=size)) for size in sizes]
    indices = [list(gittins_indices(sparse.csr_array(moves), pay, 0.9).values()) for moves, pay in arms]
    states = list(itertools.product(*map(range, sizes)))
    transitions, rewards = np.zeros((3, 60, 60)), np.zeros((60, 3))
    for (row, state), (arm, (moves, pay)) in itertools.product(enumerate(states), enumerate(arms)):
        rewards[row, arm] = pay[state[arm]]
        for after, chance in enumerate(moves[state[arm]]):
            transitions[arm, row, states.index((*state[:arm], after, *state[arm + 1 :]))] = chance
    chosen, rows = [max(range(3), key=lambda arm: indices[arm][state[arm]]) for state in states], np.arange(60)
    values = np.linalg.solve(np.eye(60) - 0.9 * transitions[chosen, rows], rewards[rows, chosen])
    optimum = ddn.solve_mdp(ddn.mdp_from_arrays(transitions, rewards, 0.9), tolerance=1e-9)
    assert values == pytest.approx([optimum.value(row) for row in range(60)], abs=1e-8)


def test_the_gittins_player_solves_the_joint_problem_of_two_bernoulli_arms():
    """The MDP over both arms' counts, cut where the discount leaves less than 1e-7."""
    discount, depth, bandit = 0.7, 48, Bandit(["a", "b"])
    player_values = greedy_values = best_values = None
    index = index_table((1.0, 1.0), discount, depth)
    for done in reversed(range(depth)):
        # The axes are a's wins, a's losses and b's wins.
        a_wins, a_losses, b_wins = np.indices((done + 1,) * 3)
        b_pulls = np.maximum(done - a_wins - a_losses, 0)
        a, b = (a_wins + 1) / (a_wins + a_losses + 2), np.minimum((b_wins + 1) / (b_pulls + 2), 1)

        def worth(later, a=a, b=b, done=done):
            later = np.zeros((done + 2,) * 3) if later is None else discount * later
            return (
                a * (1 + later[1:, :-1, :-1]) + (1 - a) * later[:-1, 1:, :-1],
                b * (1 + later[:-1, :-1, 1:]) + (1 - b) * later[:-1, :-1, :-1],
            )

        prefers_a = index[done - b_pulls, a_wins] >= index[b_pulls, b_wins]
        player_values = np.where(prefers_a, *worth(player_values))
        greedy_values = np.where(a >= b, *worth(greedy_values))
        best_values = np.maximum(*worth(best_values))
    assert player_values.item() == pytest.approx(best_values.item(), abs=1e-6)
    assert greedy_values.item() < best_values.item() - 1e-4
    player = Player(bandit, f"gittins:{discount}")
    for arm, reward in [("a", 1)] * 11 + [("a", 0)] * 9:
        player.update(arm, reward)
    assert index[0, 0] > index[20, 11] > 0.5
    assert player.choose() == "b"


def test_a_markov_arm_speaks_in_names():
    moves = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    indices = gittins_indices(moves, [0, 3, 1], 0.5, states=["sown", "ripe", "bare"])
    assert indices == pytest.approx({"sown": 1.5 / 1.5, "ripe": 3, "bare": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gittins_index(0, 1, 0.9), "Beta parameter"),
        (lambda: gittins_index(1, 1, 1), "discount is a number from 0 to 0.999"),
        (lambda: gittins_indices([[0.5, 0.4], [0, 1]], [1, 0], 0.9), "sums to 0.9"),
        (lambda: gittins_indices(np.eye(2), [1, 0], 1), "discount"),
        (lambda: gittins_indices(sparse.eye_array(2001), np.zeros(2001), 0.9), "at most 2,000 states"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ddn.DDNError, match=message):
        call()
