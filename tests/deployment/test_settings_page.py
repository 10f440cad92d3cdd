import re
import runpy

from tests.deployment.support.compose import GPU, ROOT

PAGE = (ROOT / "docs/operations/settings.md").read_text()


def test_the_settings_page_is_current():
    render = runpy.run_path(str(ROOT / "scripts/make_settings_page.py"))["render"]
    assert render() == PAGE, "Run scripts/make_settings_page.py."


def test_every_variable_that_the_manual_or_the_deployment_names_is_a_setting():
    files = [*ROOT.glob("docs/**/*.md"), *(ROOT / name for name in (*GPU, ".env.example", "Dockerfile", "README.md"))]
    known = set(re.findall(r"^\| `(PREFLOOP_\w+)`", PAGE, re.MULTILINE))
    named = {(name, file.name) for file in files for name in re.findall(r"PREFLOOP_[A-Z_]*[A-Z]\b", file.read_text())}
    assert {(name, file) for name, file in named if name not in known} == set()
