"""The list of public names, and what it takes for a later list to keep an earlier one.

A line is a name, and after a colon what it takes or gives: types, values, positions or labels. A name that ends in
`needs` has the sets of arguments that suffice for it.

    spec kto train.schedule: "constant" | "cosine" | "linear"
    spec kto data.train needs: {file} | {hub}
"""

from collections import defaultdict

from tests.releases.support.names_http import http_names
from tests.releases.support.names_python import command_names, import_names, setting_names

_IMPORT = "import "


def public_names(root, api, rewards, imports):
    """Of the running servers, and of the code that Python imports, whose checkout is `root`."""
    names = defaultdict(set)
    for source in (http_names(api, rewards), command_names(root), setting_names(root), import_names(imports)):
        for name, *forms in source:
            names[name].update(forms)
    return dict(names)


def imports_of(names):
    return [name.removeprefix(_IMPORT) for name in names if name.startswith(_IMPORT)]


def format_names(names):
    return "".join(f"{name}: {' | '.join(sorted(names[name]))}".rstrip(": ") + "\n" for name in sorted(names))


def parse_names(text):
    lines = (line.partition(": ") for line in text.splitlines())
    return {name: set(forms.split(" | ")) - {""} for name, _, forms in lines}


def broken_promises(old, new):
    """What a program that was written against `old` may miss in `new`."""
    broken = []
    for name, forms in old.items():
        if name not in new:
            broken.append(f"{name} is gone")
        elif lost := sorted(form for form in forms if not any(_covers(each, form) for each in new[name])):
            broken.append(f"{name}: {' | '.join(lost)} has become {' | '.join(sorted(new[name])) or 'nothing'}")
    return broken


def _covers(new, old):
    if new.startswith("{") and old.startswith("{"):
        return set(new.strip("{}").split()) <= set(old.strip("{}").split())
    return new in (old, "any") or (new, old) == ("number", "integer") or (new == "string" and old.startswith('"'))
