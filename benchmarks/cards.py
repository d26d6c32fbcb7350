"""Cards of rules, against the default planner: `python -m benchmarks.cards [NAME...]`.

The search was developed on the first seven models, and has no setting for any one of them. The others were tried
afterwards. Each loss is that which the card states, from episodes that its search did not see.
"""

import sys
from functools import partial
from pathlib import Path

import ddn
from benchmarks.harness import print_header, print_row, timed
from benchmarks.plant_models import Plant
from ddn.planning.choosing import policy_for

TESTS = Path(__file__).resolve().parents[1] / "tests"
BUNDLED = ("maintenance", "crack", "age_replacement", "gearbox", "plant")
CASES = {
    "pump": (partial(ddn.load, "pump"), {}),
    "pump, seed 1": (partial(ddn.load, "pump"), {"seed": 1}),
    "pump, seed 2": (partial(ddn.load, "pump"), {"seed": 2}),
    "pump, at most 4 rules": (partial(ddn.load, "pump"), {"rules": 4}),
    **{name: (partial(ddn.load, name), {}) for name in BUNDLED},
    "bridge": (partial(ddn.load, TESTS / "formats/records/bridge.yaml"), {}),
    "tiger": (partial(ddn.load, "tiger"), {}),
    "a part with a spare": (partial(ddn.load, TESTS / "planning/cases/spare.yaml"), {}),
    "3 parts written out, one job a step": (Plant(3, one_job=True).network, {}),
    "12 such parts, at most 24 rules": (Plant(12, one_job=True).network, {"rules": 24}),
    "wind_farm": (partial(ddn.load, "wind_farm"), {}),
}


def main(names):
    print_header("model", "rules", "loss", "seconds")
    ddn.policy_card(ddn.load("maintenance"), "qmdp", effort=0.01, episodes=2)  # so that no row pays for compiling
    for name in names or CASES:
        load, options = CASES[name]
        model = load().compile()
        planner = policy_for(model, "lookahead")
        seconds, card = timed(partial(ddn.policy_card, model, planner, **options))
        error = card.standard_error
        share = f"{card.loss / abs(card.policy_return):.1%} ± {error / abs(card.policy_return):.1%}"
        print_row(name, len(card.rules), share, f"{seconds:.0f}")
        print(card.text(), file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
