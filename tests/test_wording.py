import numpy as np
import pytest

from ddn.cli.belief_columns import probabilities
from ddn.inference.belief import likeliest
from ddn.wording import ALMOST_CERTAIN, percent, probability, three_digits


@pytest.mark.parametrize(
    ("chance", "decimal", "in_percent"),
    [
        (0, "0.000", "0%"),
        (1.234e-18, "1.23e-18", "1.23e-18"),
        (0.00031, "0.00031", "0.031%"),
        (0.0312, "0.031", "3.1%"),
        (0.5, "0.500", "50%"),
        (0.9996, ">0.999", ">99.9%"),
        (ALMOST_CERTAIN, ">0.999", ">99.9%"),
        (1, "1.000", "100%"),
    ],
)
def test_a_chance_is_never_rounded_to_impossible_or_certain(chance, decimal, in_percent):
    assert (probability(chance), percent(chance)) == (decimal, in_percent)


def test_whole_percents_keep_their_zeros():
    assert [percent(each, 0) for each in (0.004, 0.1, 0.997, 1)] == ["0.4%", "10%", ">99%", "100%"]
    assert [percent(each, 3) for each in (0.003, 0.1, 1)] == ["0.3%", "10%", "100%"]


def test_a_value_with_a_rival_is_not_certain_though_it_rounds_to_one():
    assert likeliest({"ok": 1.0, "failed": 1e-18}) == "ok >0.999, failed 1e-18"


def test_three_digits_never_round_to_certainty():
    assert list(map(three_digits, [0, 3.14159e-9, 0.25, 0.9994, 0.9996, 1])) == [
        "0",
        "3.14e-09",
        "0.25",
        "0.999",
        ">0.999",
        "1",
    ]


def test_many_chances_are_printed_as_each_would_be():
    random = np.random.default_rng(0)
    tiny = 10 ** random.uniform(-20, 0, 2000)
    chances = np.concatenate([np.arange(2001) / 2000, random.random(2000), tiny, 1 - tiny, [ALMOST_CERTAIN]])
    assert probabilities(chances[None]) == [list(map(probability, chances.tolist()))]
