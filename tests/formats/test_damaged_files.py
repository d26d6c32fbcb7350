"""Every model and policy reader, given damaged and hostile files, either loads them or raises a DDNError."""

import gzip
import io
import json
import random
import re
import warnings
import zipfile

import numpy as np
import pytest

import ddn
from tests.marks import slow

WORDS = (
    "null step next.load uniform identity -1 0.5 1e308 -1e308 1e-320 1e999 nan inf 1_0 1000000000 1/0 9**9 2.. &a *a"
)
JUNK = [*"012-*:,#<>&\"'[]{}!|?%@\t\n\0\x85é²٣", *WORDS.split(), "<<:", "[]", "{}", "9" * 5000, "(" * 500]
HEADER_JUNK = [
    None,
    -1,
    0,
    1,
    10**9,
    10**30,
    0.5,
    float("nan"),
    True,
    "",
    "states",
    "listed",
    [],
    [0],
    [[]],
    [5, 7],
    {},
]


def damaged(content: bytes, rng: random.Random) -> bytes:
    """With a few words or lines replaced, dropped, doubled or swapped; now and then a byte changed or the end cut."""
    pieces = re.split(rb"(\n)" if rng.random() < 0.2 else rb"([\w.*-]+)", content)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = min(rng.randrange(len(pieces)) | (rng.random() < 0.8), len(pieces) - 1)
        pieces[at] = rng.choice([rng.choice(JUNK).encode()] * 3 + [rng.choice(pieces), b"", pieces[at] * 2])
    result = bytearray(b"".join(pieces))
    if result and rng.random() < 0.1:
        result[rng.randrange(len(result))] = rng.randrange(256)
    return bytes(result[: rng.randrange(len(result) + 1)] if rng.random() < 0.03 else result)


def damaged_arrays(content: bytes, rng: random.Random) -> bytes:
    """A sound zip file with one entry of the header, or one array, changed."""
    arrays = dict(np.load(io.BytesIO(content)))
    header, name = json.loads(str(arrays["header"])), rng.choice(list(arrays))
    if name == "header" or rng.random() < 0.3:
        arrays["header"] = np.array(json.dumps(header | {rng.choice(list(header)): rng.choice(HEADER_JUNK)}))
    else:
        old = arrays[name]
        changes = [
            old[:0],
            old[:1],
            old[::-1],
            old.T,
            old[None],
            old + 1000,
            old - 1,
            -old,
            old + 0.5,
            old > 0,
            old * 1j,
        ]
        arrays[name] = rng.choice([*changes, old.astype(str), old.astype("u1"), np.array(1), old * np.nan])
    np.savez(packed := io.BytesIO(), **arrays)
    return packed.getvalue()


def fuzz(path, use, rounds, seed=0):
    """Returns how many of the damaged files were refused."""
    rng, refused = random.Random(seed), 0
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    target = path.with_name(f"damaged.{path.name}")
    for _ in range(rounds):
        changed = (damaged_arrays if path.suffix == ".npz" and rng.random() < 0.8 else damaged)(content, rng)
        if path.suffix == ".gz":
            changed = gzip.compress(changed) if rng.random() < 0.5 else damaged(gzip.compress(content, mtime=0), rng)
        target.write_bytes(changed)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                use(target)
        except ddn.DDNError:
            refused += 1
    return refused


def play(network, path):
    solution = ddn.load_policy(network, path)
    assert repr(solution)
    assert not np.isnan(ddn.Agent(network, solution).decide().value)
    ddn.simulate(network, solution, steps=2)


@pytest.mark.parametrize("suffix", ["yaml", "json", "pomdp", "pomdpx", "pomdp.gz"])
def test_damaged_models(suffix, tmp_path):
    ddn.save(ddn.load("tiger"), tmp_path / f"tiger.{suffix}")
    assert fuzz(tmp_path / f"tiger.{suffix}", ddn.load, 100) > 30


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("tiger", "npz"), ("grid", "npz"), ("tiger", "alpha"), ("pump", "policy"), ("tiger", "alpha.gz")],
)
def test_damaged_policies(name, suffix, tmp_path):
    network, path = ddn.load(name), tmp_path / f"solved.{suffix}"
    ddn.save_policy(ddn.solve(network, "auto" if name == "grid" else "informed"), path)
    assert fuzz(path, lambda damaged: play(network, damaged), 60) > 15


ENTITIES = "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(12))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 10)}]\n" for k in range(12))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.pomdp", "states: 1000000000", "values are too many"),
        ("a.pomdp", "states: 1000000 actions: 1000000 T: * uniform", "limit"),
        ("a.pomdp", "states: 1000000 actions: 1000000 T: * identity", "limit"),
        ("a.yaml", "[" * 100_000, "nest"),
        ("a.json", '{"a":' * 100_000, "nested more than"),
        ("a.yaml", ALIASES, "aliases repeat"),
        ("a.yaml", f"name: &a {'x' * 100_000}\nstate: [{'*a,' * 1000}]", "aliases repeat"),
        ("a.yaml", "```yaml\nname: a\n```", "backquotes"),
        ("a.yaml", "name:\xa0a\ndiscount: 1", "line 1 has a no-break space"),
        ("a.pomdpx", "<pomdpx>" * 100_000, "nested more than"),
        ("a.policy", "<Policy>" * 100_000, "nested more than"),
        ("a.pomdpx", f'<!DOCTYPE x [<!ENTITY e0 "x">{ENTITIES}]><pomdpx>&e12;</pomdpx>', "entities are not read"),
        ("a.policy", f'<!DOCTYPE x [<!ENTITY e0 "x">{ENTITIES}]><Policy>&e12;</Policy>', "entities are not read"),
        ("a.policy", '<Policy><AlphaVector vectorLength="1000000000" numObsValue="1"/></Policy>', "needs 2 numbers"),
    ],
    ids=lambda text: text[:20],
)
def test_endless_and_garbled_files_are_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(ddn.DDNError, match=message):
        ddn.load_policy(ddn.load("tiger"), tmp_path / name) if name == "a.policy" else ddn.load(tmp_path / name)


@pytest.mark.parametrize("suffix", ["yaml", "alpha", *slow(["pomdp", "pomdpx", "policy"])])
def test_a_gzip_bomb_is_refused(suffix, tmp_path):
    path = tmp_path / f"bomb.{suffix}.gz"
    path.write_bytes(gzip.compress(b"0 " * 2**19) * 400)
    with pytest.raises(ddn.TooLargeError, match="times its size"):
        ddn.load_policy(ddn.load("tiger"), path) if suffix in ("alpha", "policy") else ddn.load(path)


def test_a_zip_bomb_and_an_endless_header_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.npy", bytes(5 * 2**20))
    with pytest.raises(ddn.TooLargeError, match="times its size"):
        ddn.load_policy(ddn.load("tiger"), tmp_path / "bomb.npz")
    np.savez(tmp_path / "deep.npz", header=np.array("[" * 100_000))
    with pytest.raises(ddn.DDNError, match="not a ddn policy"):
        ddn.load_policy(ddn.load("tiger"), tmp_path / "deep.npz")
