"""Steps a second in the Gymnasium environment under random actions, beside Gymnasium's own FrozenLake."""

import sys
import time

import ddn
from benchmarks.harness import print_header, print_row

BATCH = 500
# Small; with more states; with short episodes and bans; with numbers; and with actions that nearly all need trimming.
NETWORKS = ("tiger", "pump", "plant", "troubleshooting", "gearbox", "wind_farm")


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
    print_header("network", "readings, steps/s", "belief, steps/s")
    print_row("Gymnasium's FrozenLake", f"{rate(gymnasium.make('FrozenLake-v1')):,.0f}", "")
    for name in sys.argv[1:] or NETWORKS:
        print_row(name, *(f"{rate(ddn.environment(name, observe)):,.0f}" for observe in ("readings", "belief")))


if __name__ == "__main__":
    main()
