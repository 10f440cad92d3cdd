import json
import runpy
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCHEMA = jsonschema_rs.validator_for(json.loads((ROOT / "docs/spec.schema.json").read_text()))


def test_the_reference_and_the_schema_are_current():
    script = runpy.run_path(str(ROOT / "scripts/make_spec_reference.py"))
    page = (ROOT / "docs/reference/spec.md").read_text()
    assert script["render_page"]() == page, "Run scripts/make_spec_reference.py."
    assert script["render_schema"]() == (ROOT / "docs/spec.schema.json").read_text()


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("examples/*.json")]), ids=lambda path: path.name
)
def test_an_editor_accepts_each_example_and_flags_a_typing_error(path):
    spec = json.loads(path.read_text()) if path.suffix == ".json" else yaml.safe_load(path.read_text())
    SCHEMA.validate(spec)
    SCHEMA.validate(spec | {"data": spec["data"] | {"eval": {"file": "a.csv", "columns": {"prompt": "q"}}}})
    assert not SCHEMA.is_valid(spec | {"model": spec["model"] | {"lorra": {}}})
