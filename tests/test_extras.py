import json

import pytest

from ddn.errors import DDNError
from ddn.extras import optional


def test_an_installed_module_is_returned():
    assert optional("json", "any") is json


def test_a_missing_module_names_the_install_command():
    with pytest.raises(DDNError, match=r'needs no_such_library, .* pip install "\.\[shiny\]"'):
        optional("no_such_library.part", "shiny")
