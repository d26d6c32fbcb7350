import numpy as np
import pytest

from ddn.arrays import alike_rows


@pytest.mark.parametrize("columns", [0, 1, 30, 31, 95])
def test_alike_rows_are_grouped_as_numpy_groups_them(columns):
    random = np.random.default_rng(columns)
    flags = (random.random((20, columns)) < 0.03)[random.integers(20, size=100)]
    numbers = np.unique(flags, axis=0, return_inverse=True)[1].ravel()
    expected = [np.flatnonzero(numbers == number).tolist() for number in range(numbers.max() + 1)]
    assert [rows.tolist() for rows in alike_rows(flags)] == expected
