"""A JSON Schema that a spec brings. A reference in it is never fetched."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with


def validator(schema: dict[str, Any]) -> Validator:
    return _draft(schema)(schema, registry=Registry())


def schema_problem(schema: dict[str, Any]) -> str | None:
    if not isinstance(dialect := schema.get("$schema", ""), str):
        return "`$schema` must be text. Correct it, or leave it out."
    try:
        _draft(schema).check_schema(schema)
        root = specification_with(dialect, DRAFT202012).create_resource(schema)
        _follow_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        return f"This is no valid JSON Schema, at {error.json_path:.200}: {error.message:.300}. Correct it."
    except Unresolvable as error:
        return f"The reference {error.ref!a:.200} is not in the schema, and nothing is fetched. Put it under `$defs`."
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        return f"This is no valid JSON Schema: {error!s:.300}. Correct it."
    return None


def _draft(schema: dict[str, Any]) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))
