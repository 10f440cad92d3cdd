"""The names that are read from the code: commands, settings, and what the manual tells programs to import."""

import inspect
import io
import json
import pkgutil
import re
import runpy
import sys
import tomllib
import warnings
from contextlib import redirect_stdout, suppress
from importlib import import_module
from typing import Literal, Unpack, get_args, get_origin, get_type_hints
from unittest import mock

import typer
from pydantic import BaseModel
from pydantic_settings import BaseSettings

from tests.releases.support.names_http import needs

_SERVICES = ("prefloop_api", "prefloop_worker", "prefloop_reward_server")
_PUBLIC_DUNDERS = ("__init__", "__call__", "__enter__", "__exit__")


def command_names(root):
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    yield from ((f"extra {extra}",) for extra in project["optional-dependencies"])
    for name, target in project["scripts"].items():
        # The command builds its Typer application as it starts. Catch that, since its help leaves hidden flags out.
        with mock.patch.object(typer.Typer, "__call__", autospec=True) as call, mock.patch("sys.argv", [name]):
            pkgutil.resolve_name(target)()
        yield from _command(f"command {name}", typer.main.get_command(call.call_args.args[0]))
    for service in _SERVICES:
        yield f"command python -m {service}", *re.findall(r"--[a-z-]+", _usage(service))


def _command(name, command):
    yield (name,)
    required, position = [], 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            position += 1
            spellings, forms = [f"argument-{position}"], ["many"] if parameter.nargs < 0 else []
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            forms = ["flag"] if parameter.is_flag else ["many"] if parameter.multiple else []
        if "flag" not in forms:
            forms += [json.dumps(choice) for choice in parameter.type_descriptor.choices or ()] or ["string"]
        yield from ((f"{name} {spelling}", *forms) for spelling in spellings)
        required += spellings[:1] if parameter.required else []
    yield needs(name, required)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def _usage(service):
    with redirect_stdout(io.StringIO()) as output, mock.patch("sys.argv", [service, "--help"]):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning), suppress(SystemExit):
            runpy.run_module(service, run_name="__main__")
        return output.getvalue().partition("\n\n")[0]


def setting_names(root):
    """Also by who reads them, since one reader's variable is no substitute for another's of the same name."""
    readers = (*_SERVICES, "prefloop.client")
    for reader in readers:
        import_module(f"{reader}.__main__" if reader in _SERVICES else reader)
    for settings in _subclasses(BaseSettings):
        if settings.__module__.startswith("prefloop"):
            reader = next((each for each in readers if settings.__module__.startswith(f"{each}.")), None)
            for variable, values in _variables(settings):
                yield f"setting {variable}", *values
                if reader:
                    yield (f"setting {variable} read by {reader}",)
    for file in root.glob("docker-compose*.yml"):
        yield from ((f"setting {name} read by compose",) for name in re.findall(r"(?<!\$)\$\{(\w+)", file.read_text()))


def _variables(settings):
    for name, field in settings.model_fields.items():
        alias = field.validation_alias or settings.model_config["env_prefix"] + name
        values = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        for variable in getattr(alias, "choices", [alias]):
            yield variable.upper(), [json.dumps(value) for value in values]


def _subclasses(cls):
    return [each for child in cls.__subclasses__() for each in (child, *_subclasses(child))]


def documented_imports(root):
    """As `module:name`: what the manual imports or names, and the client's answers in the modules that it names."""
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/**/*.*")]
    manual = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    found = set()
    for module, names in re.findall(r"^ *from (prefloop[\w.]*) import (.+)", manual, re.MULTILINE):
        found |= {(module, name) for name in [*names.split(", "), *getattr(import_module(module), "__all__", ())]}
    answers = set()
    for module, name in found:
        _add_types(getattr(sys.modules[module], name), answers)
    for module in set(re.findall(r"`(prefloop(?:\.\w+)+)`", manual)) - {"prefloop.json"}:  # a model's manifest
        for name, value in vars(import_module(module)).items():
            is_own = getattr(value, "__module__", None) == module and name.isidentifier()
            if is_own and (f"`{name}`" in manual or value in answers):
                found.add((module, name))
    return sorted(f"{module}:{name}" for module, name in found)


def _add_types(value, found):
    """The classes that a caller of `value` meets."""
    inner = list(get_args(value))
    if inspect.isclass(value) and value.__module__.startswith("prefloop") and value not in found:
        found.add(value)
        if issubclass(value, BaseModel):
            inner += [field.annotation for field in value.model_fields.values()]
        else:
            inner += [hint for method in _methods(value).values() for hint in get_type_hints(method).values()]
    for each in inner:
        _add_types(each, found)


def import_names(imports):
    found = {}
    for path in imports:
        with suppress(ImportError, AttributeError):
            found[path] = pkgutil.resolve_name(path)
    for path, value in found.items():
        name = f"python {path}"
        if not inspect.isclass(value):
            yield (f"import {path}",)
            yield from _signature(name, value, skip=0)
            continue
        yield f"import {path}", *(other.__name__ for other in found.values() if other in value.__mro__[1:])
        if issubclass(value, BaseModel):
            yield from ((f"{name}.{field}",) for field in (*value.model_fields, *value.model_computed_fields))
        else:
            for attribute, method in _methods(value).items():
                yield from _signature(f"{name}.{attribute}", method, skip=1)


def _methods(cls):
    members = inspect.getmembers(cls, inspect.isfunction)
    return {name: method for name, method in members if not name.startswith("_") or name in _PUBLIC_DUNDERS}


def _signature(name, function, *, skip):
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[skip:]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield needs(name, [each.name for each in named if each.default is each.empty])
    for position, parameter in enumerate(parameters, 1):
        place = f"position {position}"
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name}(*)", place
        elif parameter.kind is not parameter.VAR_KEYWORD:
            forms = {parameter.POSITIONAL_ONLY: [place], parameter.KEYWORD_ONLY: ["keyword"]}
            yield f"{name}({parameter.name})", *forms.get(parameter.kind, ["keyword", place])
        elif get_origin(parameter.annotation) is Unpack:
            yield from ((f"{name}({key})", "keyword") for key in get_type_hints(*get_args(parameter.annotation)))
        else:
            yield (f"{name}(**)",)
