"""The JSON Schema, the loader and the reference page agree about the model file."""

import dataclasses
import json
import re
import runpy
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from ddn.errors import DDNError
from ddn.formats.loading import bundled_networks, load, save
from ddn.network.specification import Specification
from tests.marks import quick, slow

SCHEMA = json.loads(files("ddn.formats").joinpath("model.schema.json").read_text(encoding="utf-8"))
PAGE = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text(encoding="utf-8")


def blocks(language):
    """The page's code blocks, by the heading above each."""
    sections = re.split(r"^#+ (.*)\n", PAGE, flags=re.MULTILINE)[1:]
    return {
        heading if not number else f"{heading} {number + 1}": block
        for heading, text in zip(sections[::2], sections[1::2], strict=True)
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
    }


MODELS = blocks("yaml") | {name: path.read_text(encoding="utf-8") for name, path in bundled_networks().items()}


def faults(text, loader=yaml.SafeLoader):
    return [error.message for error in Draft202012Validator(SCHEMA).iter_errors(yaml.load(text, loader))]


@pytest.fixture
def loaded(tmp_path):
    (tmp_path / "wear.csv").write_text(blocks("csv")["Rows from a file"])

    def load_text(text):
        (tmp_path / "model.yaml").write_text(text, encoding="utf-8")
        return load(tmp_path / "model.yaml")

    return load_text


def test_the_schema_is_valid_and_has_the_loaders_keys():
    Draft202012Validator.check_schema(SCHEMA)
    assert SCHEMA["properties"].keys() == {
        "format",
        "import",
        "roles",
        *(each.name for each in dataclasses.fields(Specification)),
    }


def test_every_key_is_described_in_the_schema_and_on_the_page():
    keys = [*SCHEMA["properties"].items()]
    for section in ("decisions", "state", "sensors", "endings"):
        keys += SCHEMA["properties"][section]["additionalProperties"]["properties"].items()
    assert [key for key, schema in keys if "description" not in schema or f"`{key}`" not in PAGE] == []


@pytest.mark.parametrize("loader", [yaml.SafeLoader, *slow([yaml.BaseLoader])])
@pytest.mark.parametrize("name", MODELS)
def test_models_fit_whether_or_not_the_reader_converts_scalars(name, loader):
    assert faults(MODELS[name], loader) == []


@pytest.mark.parametrize("suffix", quick(1, [".yaml", ".json"]))
@pytest.mark.parametrize("name", MODELS)
def test_models_load_and_what_is_saved_fits(name, suffix, loaded, tmp_path):
    network, path = loaded(MODELS[name]), tmp_path / f"saved{suffix}"
    save(network, path)
    assert faults(path.read_text(encoding="utf-8")) == []
    assert load(path).compile().fingerprint == network.compile().fingerprint


def test_saved_pgmpy_tables_fit(tmp_path):
    script = bundled_networks()["maintenance"].with_suffix(".py")
    save(runpy.run_path(str(script))["build"](), tmp_path / "saved.yaml")
    assert faults((tmp_path / "saved.yaml").read_text()) == []


def test_the_page_is_right_about_independent_causes(loaded):
    smoke, noise = loaded(MODELS["Independent causes: `noisy_or` and `noisy_max`"]).compile().sensors
    assert smoke.reading.dense[1, 1, 0] == pytest.approx(0.99 * 0.2 * 0.5)
    assert noise.reading.dense[1, 1] == pytest.approx([0, 0.3, 0.7])


def test_the_page_is_right_about_steps(loaded):
    pomdp = loaded(MODELS["Tables that vary with the step"]).to_pomdp()
    stages = [pomdp.stage(step) for step in (0, 2, 3, 19, 20)]
    assert [stage.transitions[0][0, 1] for stage in stages] == pytest.approx([0.05, 0.05, 0.01, 0.01, 0.1])
    assert [stage.rewards[0, 0] for stage in stages] == [0, -2, -2, -2, -2]


def test_a_file_and_cells_state_the_same_table(loaded):
    from_file, from_cells = (loaded(MODELS[name]).get_cpds("next.road") for name in ("Rows from a file", "Cells"))
    assert from_file == from_cells


STATE = "state: {x: {values: [a, b], initial: a, next: a}}\n"
BAD_TOP_LEVELS = [
    "format: 2",
    "discout: 0.9",
    "name: [a]",
    "discount: 1.5",
    "horizon: 0",
    "horizon: 2.5",
    "read_at_start: maybe",
    "parameters: [a]",
    "parameters: {p: [1]}",
    "decisions: {d: [a, b]}",
    "decisions: {d: {default: a}}",
    "decisions: {d: {options: []}}",
    "decisions: {d: {options: [[a]]}}",
    "sensors: {s: {values: [a]}}",
    "sensors: {s: {values: [a], reading: a, observed: true}}",
    "sensors: {s: {values: [a], reading: a, when: always}}",
    "utilities: [1]",
    "utilities: {u: [1, 2]}",
    "utilities: {u: [{then: [1, 2]}]}",
    "utilities: {u: {noisy_or: {causes: [{then: 1}]}}}",
    "endings: {e: {value: 1}}",
    "endings: {e: {if: {}}}",
    "forbidden: {x: a}",
    "forbidden: [x]",
]
BAD_TABLES = [
    "[]",
    "[{if: {x: a}}]",
    "[{when: {x: a}, then: a}]",
    "[{if: [x], then: a}]",
    "{if: {x: a}, then: a}",
    "{given: [x]}",
    "{given: x, table: [[1, 0], [0, 1]]}",
    "{given: [x], table: [[1, 0], [0, 1]], cells: []}",
    "{cells: [a, 1]}",
    "{noisy_or: {leak: 0.1}}",
    "{noisy_or: {causes: [{if: {x: a}, then: [0.5, 0.5]}]}}",
    "{noisy_max: {causes: [{then: a}], lake: a}}",
]


def test_the_base_of_the_bad_layouts_is_good(loaded):
    assert faults(STATE) == []
    assert loaded(STATE).check_model()


@pytest.mark.parametrize(
    "text",
    [
        "[a]",
        "name: empty",
        "state: {}",
        "state: {x: {values: [a], next: a}}",
        "state: {x: {values: a, initial: a, next: a}}",
        *(STATE + line for line in BAD_TOP_LEVELS),
        *(STATE.replace("next: a", f"next: {table}") for table in BAD_TABLES),
    ],
)
def test_the_schema_and_the_loader_both_refuse_a_bad_layout(text, loaded):
    assert faults(text)
    with pytest.raises(DDNError):
        loaded(text)
