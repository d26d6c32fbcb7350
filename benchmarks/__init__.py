"""Timings and scores. Run each as `python -m benchmarks.<name>`; importing this package limits BLAS to one thread."""

import os

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_name] = "1"
