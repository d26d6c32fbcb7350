"""Steps a second in the Gymnasium environment under random actions, beside Gymnasium's own FrozenLake."""

import time

import ddn
from benchmarks.harness import print_header, print_row

BATCH = 500


def rate(env, seconds=0.5):
    """Each batch of actions is new, and is drawn outside the clock. The first only loads the kernels."""
    env.action_space.seed(0)
    env.reset(seed=0)
    times = []
    while sum(times[1:]) < seconds:
        actions = [env.action_space.sample() for _ in range(BATCH)]
        start = time.process_time()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        times.append(time.process_time() - start)
    return BATCH * len(times[1:]) / sum(times[1:])


def main():
    try:
        import gymnasium
    except ImportError:
        print("Skipped: gymnasium is not installed.")
        return
    lake = rate(gymnasium.make("FrozenLake-v1"))
    print_header("network", "readings, steps/s", "belief, steps/s", f"readings against FrozenLake's {lake:,.0f}")
    for name in ddn.bundled_networks():
        readings, belief = (rate(ddn.environment(name, observe)) for observe in ("readings", "belief"))
        print_row(name, f"{readings:,.0f}", f"{belief:,.0f}", f"{readings / lake:.3f}x")


if __name__ == "__main__":
    main()
