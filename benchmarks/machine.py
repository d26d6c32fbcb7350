"""Describes the machine and the libraries that the figures come from."""

import os
import platform
from importlib.metadata import distributions
from pathlib import Path

LIBRARIES = {"numpy", "scipy", "numba", "pgmpy", "pyagrum", "hmmlearn", "mdpsolver", "pomdp-py", "pandas", "gymnasium"}

if __name__ == "__main__":
    described = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    processor = next((line.partition(":")[2].strip() for line in described if "model name" in line), platform.machine())
    found = {
        f"{each.name} {each.version}" for each in distributions() if each.name.lower().replace("_", "-") in LIBRARIES
    }
    print(f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}.")
    print(f"{', '.join(sorted(found, key=str.lower))}.")
