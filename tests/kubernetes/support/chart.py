"""The chart, and the examples in its manual."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.support.servers import find_program

ROOT = Path(__file__).parents[3]
CHART = ROOT / "deploy/helm/prefloop"


def documented(heading, language):
    section = (ROOT / "docs/operations/kubernetes.md").read_text().split(f"# {heading}\n")[1]
    return section.split(f"```{language}\n")[1].split("```")[0]


def example(heading):
    return yaml.safe_load(documented(heading, "yaml"))


def value_files(folder, values):
    """Helm's options for several sets of values, of which the last wins."""
    for number, each in enumerate(values):
        (folder / f"values-{number}.json").write_text(json.dumps(each))
    return [f"--values={folder}/values-{number}.json" for number in range(len(values))]


def template(folder, *values, release="prefloop", namespace="prefloop", chart=CHART):
    """`helm template`, with the manual's first values under these. It knows of no cluster."""
    command = [find_program("helm"), "template", release, chart, f"--namespace={namespace}"]
    command += value_files(folder, [example("Install"), *values])
    return subprocess.run(command, env={"HOME": folder, "KUBECONFIG": os.devnull}, capture_output=True, text=True)


def render(folder, *values, **options):
    """The objects, by kind and name."""
    done = template(folder, *values, **options)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def selects(selector, labels):
    return selector.items() <= labels.items()
