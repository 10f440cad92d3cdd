"""The names that the two servers publish about themselves: routes, spec fields and Prometheus metrics."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

_PAGES = ("/", "/docs", "/openapi.json")


def http_names(api, rewards):
    for server, http in {"api": api, "reward-server": rewards}.items():
        yield from ((f"route {server} GET {page}",) for page in _PAGES if http.get(page).is_success)
        yield from _routes(server, http.get("/openapi.json").json())
        yield from _metrics(server, http.get("/metrics").text)
    schema = api.get("/v1/spec/schema").json()
    for branch in _branches(schema, schema):
        for kind in _values(branch["properties"]["kind"]):
            yield from _fields(f"spec {kind}", branch, schema, sent=True)


def needs(name, required):
    return f"{name} needs", "{" + " ".join(sorted(required)) + "}"


def _routes(server, document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            # What a server calls a part of the path is nothing to its callers.
            route = f"route {server} {method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            yield from _parameters(route, operation.get("parameters", []), document)
            body = operation.get("requestBody", {})
            yield route, *body.get("content", ())
            yield needs(f"{route} request", ["body"] if body.get("required") else [])
            if route != "route api POST /v1/jobs":  # whose body is listed as the spec
                for content in body.get("content", {}).values():
                    yield from _fields(f"{route} body", content["schema"], document, sent=True)
            for status, answer in operation["responses"].items():
                name = f"{route} {status}" if status.startswith("2") else f"route {server} error"
                yield (name,)
                if schema := answer.get("content", {}).get("application/json", {}).get("schema"):
                    yield from _fields(name, schema, document, sent=False)


def _parameters(route, parameters, document):
    required = []
    for parameter in parameters:
        if (place := parameter["in"]) != "path":
            name = parameter["name"].lower() if place == "header" else parameter["name"]
            required += [name] if parameter.get("required") else []
            yield from _fields(f"{route} {place} {name}", parameter["schema"], document, sent=True)
    yield needs(route, required)


def _fields(name, schema, document, *, sent, separator=" ", within=()):
    """`sent` is true of what a caller sends. An answer need not go on being null, and requires nothing of it."""
    for branch in _branches(schema, document):
        if any(branch is outer for outer in within):
            continue
        forms = [json.dumps(value) for value in _values(branch)] or [branch.get("type", "any")]
        yield name, *(form for form in forms if sent or form not in ("null", "any"))
        if sent and "properties" in branch:
            yield needs(name, branch.get("required", []))
        children = [(f"{separator}{key}", child) for key, child in branch.get("properties", {}).items()]
        children += [("[]", child) for child in (branch.get("items"), *branch.get("prefixItems", ()))]
        mapped = [branch.get("additionalProperties"), *branch.get("patternProperties", {}).values()]
        children += [(f"{separator}*", child) for child in mapped]
        for suffix, child in children:
            if isinstance(child, dict):
                yield from _fields(name + suffix, child, document, sent=sent, separator=".", within=(*within, branch))


def _branches(schema, document):
    """The alternatives of a JSON Schema, with references followed."""
    if reference := schema.get("$ref"):
        target = document
        for key in reference.split("/")[1:]:
            target = target[key]
        return _branches(target, document)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [branch for choice in choices for branch in _branches(choice, document)]
    return [schema]


def _values(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _metrics(server, text):
    for family in text_string_to_metric_families(text):
        if family.name.startswith("prefloop_") and not family.name.endswith("_created"):
            labels = {label for sample in family.samples for label in sample.labels}
            yield f"metric {server} {family.name} {family.type}", *labels
