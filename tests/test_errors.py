import warnings

import pytest

from ddn.errors import ModelError, listed
from ddn.network.expressions import evaluate


def test_a_long_name_is_cut_short_in_a_message():
    assert listed(["a", "b" * 10_000]) == "a, " + "b" * 200 + "..."


@pytest.mark.parametrize("text", ["1if 2else 3", "1or 2", r"'\d'"])
def test_a_malformed_number_gives_its_error_and_no_warning(text):
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pytest.raises(ModelError, match="not a number"),
    ):
        evaluate(text, {})
    assert not caught
