import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddn


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "tiger.npz"
    ddn.save_policy(ddn.solve(ddn.load("tiger"), "incremental_pruning"), path)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [("grid", {}), ("grid", {"horizon": 7}), ("diagnosis", {}), ("troubleshooting", {"horizon": 2})]
    + [("maintenance", {"method": method}) for method in ("qmdp", "informed", "blind")],
)
def test_a_saved_policy_acts_as_it_did(tmp_path, name, options):
    network = ddn.load(name)
    solution = ddn.solve(network, **options)
    ddn.save_policy(solution, tmp_path / "policy.npz")
    ddn.save(network, tmp_path / "copy.yaml")
    copy = ddn.load(tmp_path / "copy.yaml")
    loaded = ddn.load_policy(copy, tmp_path / "policy.npz")
    assert (loaded.lower, loaded.upper, loaded.stopped) == (solution.lower, solution.upper, solution.stopped)
    steps = options.get("horizon")
    before, after = (ddn.simulate(*pair, episodes=100, steps=steps) for pair in ((network, solution), (copy, loaded)))
    assert np.array_equal(before.returns, after.returns)
    assert ddn.Agent(copy, loaded).decide() == ddn.Agent(network, solution).decide()


def test_a_policy_is_refused_by_any_other_model(saved):
    for network in (ddn.load("maintenance"), ddn.load("tiger", {"discount": 0.9})):
        with pytest.raises(ddn.DDNError, match="another model"):
            ddn.load_policy(network, saved)


def test_a_later_format_is_refused(saved, tmp_path):
    arrays = dict(np.load(saved))
    arrays["header"] = np.array(json.dumps(json.loads(str(arrays["header"])) | {"format": 99}))
    np.savez(tmp_path / "later.npz", **arrays)
    with pytest.raises(ddn.DDNError, match="upgrade ddn"):
        ddn.load_policy(ddn.load("tiger"), tmp_path / "later.npz")


def test_pickled_content_is_never_loaded(saved, tmp_path):
    np.savez(tmp_path / "pickled.npz", **dict(np.load(saved)) | {"values_0": np.array([{}], object)})
    with pytest.raises(ddn.DDNError, match="not a ddn policy"):
        ddn.load_policy(ddn.load("tiger"), tmp_path / "pickled.npz")


@given(data=st.data())
def test_a_damaged_file_is_refused_or_harmless(saved, data):
    content = bytearray(saved.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    damaged = saved.with_name("damaged.npz")
    damaged.write_bytes(content[: data.draw(st.sampled_from([len(content), len(content) // 2]))])
    try:
        loaded = ddn.load_policy(ddn.load("tiger"), damaged)
    except ddn.DDNError:
        return
    assert ddn.Agent(loaded.policy.model, loaded).decide().value == pytest.approx(19.3714, abs=1e-3)
