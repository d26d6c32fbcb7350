"""Reading logs, against pandas reading the same file into a frame that it neither checks nor splits."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ddn
from benchmarks.harness import print_header, print_row, timed

ROWS = 1_000_000


def machine():
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("maintain", ["none", "repair"], default="none")
    network.add_state("wear", ["low", "high"], initial="low", next=[0.9, 0.1])
    for name in ("noise", "drip", "smell"):
        network.add_sensor(name, ["normal", "raised", "severe"], reading=[0.6, 0.3, 0.1])
    network.add_sensor("heat", reading={"mean": 60, "sd": 5})
    return network.compile()


def cases():
    generator = np.random.default_rng(0)
    words = pd.DataFrame({"maintain": generator.choice(["none", "repair"], ROWS, p=[0.95, 0.05])})
    for name in ("noise", "drip", "smell"):
        words[name] = generator.choice(["normal", "raised", "severe", ""], ROWS)
    hours = pd.date_range("1950-01-01", periods=ROWS, freq="h")
    fleet = words.assign(unit=np.arange(ROWS) // 20, date=np.tile(pd.date_range("2027", periods=20), ROWS // 20))
    yield "one unit", ".csv", words, {}
    yield "one unit, with numbers", ".csv", words.assign(heat=generator.normal(60, 5, ROWS)), {}
    yield "one unit, dated, step length 1h", ".csv", words.assign(time=hours), {"step_length": "1h"}
    yield "50,000 units of 20 dated rows", ".csv", fleet, {}
    yield "5,000 units of 20 dated rows", ".csv", fleet[: ROWS // 10], {}
    yield "5,000 units of 20 dated rows", ".jsonl", fleet[: ROWS // 10].astype({"date": str}), {}
    yield "1,000 units of 20 dated rows", ".xlsx", fleet[: ROWS // 50], {}


def seconds(function, *arguments, **settings):
    return timed(lambda: function(*arguments, **settings), 2)[0]


def main():
    formats = {
        ".csv": (pd.DataFrame.to_csv, pd.read_csv, {}),
        ".jsonl": (pd.DataFrame.to_json, pd.read_json, {"orient": "records", "lines": True}),
        ".xlsx": (pd.DataFrame.to_excel, pd.read_excel, {}),
    }
    model = machine()
    print_header("log", "rows", "seconds", "times pandas'")
    with tempfile.TemporaryDirectory() as folder:
        for name, suffix, frame, settings in cases():
            (write, read, options), path = formats[suffix], Path(folder) / f"log{suffix}"
            write(frame, path, index=False, **options)
            theirs = seconds(read, path, **options)
            ours = seconds(ddn.read_logs, model, path, **settings)
            print_row(f"{name} ({suffix})", f"{len(frame):,}", f"{ours:.2f}", f"{ours / theirs:.1f}x")


if __name__ == "__main__":
    main()
