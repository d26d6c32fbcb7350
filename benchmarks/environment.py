"""Steps a second in the Gymnasium environment under random actions, beside Gymnasium's own FrozenLake."""

import time

import ddn
from benchmarks.harness import print_header, print_row


def rate(env, steps=1000):
    env.action_space.seed(0)
    actions, times = [env.action_space.sample() for _ in range(steps)], []
    for _ in range(3):
        env.reset(seed=0)
        start = time.process_time()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        times.append(time.process_time() - start)
    return steps / min(times)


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
