"""A tool's parameters, in the JSON Schema that a server takes."""

from typing import Any

from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.dialects.chat.values import encode, present
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds

_COMBINERS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_COMBINERS, "enum", "not")
_UNUSED = frozenset({"$schema", "$id", "$comment", "$defs", "definitions"})
# References can multiply one another, so only this many are followed in one schema.
_MOST_REFERENCES = 200


def parameters(schema: Object, workarounds: Workarounds) -> Object:
    """Arguments are always an object, and strict servers want the schema to say so."""
    if schema.get("type") != "object":
        schema = schema | {"type": "object"}
    if Workaround.FLAT_SCHEMA_ROOTS in workarounds.in_force:
        flat = _flat_root(schema)
        if flat != schema and workarounds.use(Workaround.FLAT_SCHEMA_ROOTS):
            schema = flat
    if Workaround.BASIC_SCHEMAS in workarounds.in_force:
        basic = _basic(_flat_root(_References(schema).followed(schema, ())))
        if basic != schema and workarounds.use(Workaround.BASIC_SCHEMAS):
            schema = basic
    return schema


def _flat_root(root: Object) -> Object:
    """One object with the properties of every alternative. It takes whatever `root` takes."""
    if root.keys().isdisjoint(_NOT_AT_THE_ROOT):
        return root
    forms: dict[str, dict[bytes, Any]] = {}
    required = _required(root)
    rules: Object = {key: root[key] for key in ("enum", "not") if key in root}
    for combiner in _COMBINERS:
        branches = [_target(root, branch) or branch for branch in list_at(root, combiner)]
        for branch in branches:
            for name, form in object_at(branch, "properties").items():
                forms.setdefault(name, {})[encode(form)] = form
        lists = [_required(branch) for branch in branches]
        if combiner == "allOf":
            required += (name for names in lists for name in names)
        elif lists:
            required += (name for name in lists[0] if all(name in names for names in lists))
            rules[combiner] = [_outline(branch) for branch in branches]
    properties = {name: _any_of([*found.values()]) for name, found in forms.items()}
    flat = {key: value for key, value in root.items() if key not in _NOT_AT_THE_ROOT}
    flat["properties"] = properties | object_at(root, "properties")
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return _described(flat, rules)


def _outline(branch: Any) -> Object:
    """What tells one alternative from another: the names that it needs, and its fixed values."""
    outline: Object = {"required": _required(branch)}
    for name, form in object_at(branch, "properties").items():
        if isinstance(form, dict) and ("const" in form or len(list_at(form, "enum")) == 1):
            outline.setdefault("properties", {})[name] = form
    return outline


def _required(schema: Any) -> list[str]:
    return [name for name in list_at(schema, "required") if isinstance(name, str)]


def _any_of(forms: list[Any]) -> Any:
    if len(forms) == 1:
        return forms[0]
    return {"anyOf": forms}


def _target(root: Object, schema: Any) -> Object:
    """What a schema's `$ref` points to. It is empty if that is not in `root`."""
    reference = string_at(schema, "$ref") or ""
    if not reference.startswith("#/"):
        return {}
    target = root
    for key in reference.split("/")[1:]:
        target = object_at(target, key.replace("~1", "/").replace("~0", "~"))
    return target


def _described(schema: Object, rules: Object) -> Object:
    """The model still reads the rules that the server cannot take as keywords."""
    if not rules:
        return schema
    texts = (string_at(schema, "description"), f"Must also match: {encode(rules).decode()}")
    return schema | {"description": "\n".join(filter(None, texts))}


class _References:
    def __init__(self, root: Object) -> None:
        self._root = root
        self._left = _MOST_REFERENCES

    def followed(self, schema: Any, within: tuple[str, ...]) -> Any:
        """`within` has the references that led here, since one may lead back to itself."""
        if isinstance(schema, list):
            return [self.followed(element, within) for element in schema]
        if not isinstance(schema, dict):
            return schema
        target = _target(self._root, schema)
        if target:
            beside = {key: value for key, value in schema.items() if key != "$ref"}
            if schema["$ref"] in within or not self._left:
                return present(type=target.get("type")) | self.followed(beside, within)
            self._left -= 1
            return self.followed(target | beside, (*within, schema["$ref"]))
        copy: Object = {}
        for key, value in schema.items():
            if key == "properties" and isinstance(value, dict):
                copy[key] = {name: self.followed(form, within) for name, form in value.items()}
            elif key not in _UNUSED:
                copy[key] = self.followed(value, within)
        return copy


def _basic(schema: Any) -> Object:
    """Keeps `type`, `description`, `properties`, `required`, `items` and an `enum` of strings."""
    if not isinstance(schema, dict):
        return {}
    rest = _with_alternatives_settled(schema)
    rest.pop("title", None)
    basic = _take_type(rest)
    if isinstance(rest.get("description"), str):
        basic["description"] = rest.pop("description")
    if basic.get("type") == "array":
        basic["items"] = {}
    if isinstance(rest.get("items"), dict):
        basic["items"] = _basic(rest.pop("items"))
    if isinstance(rest.get("properties"), dict):
        members = rest.pop("properties").items()
        basic["properties"] = {name: _basic(form) for name, form in members}
    if "required" in rest and basic.get("properties", {}).keys() >= set(_required(rest)):
        basic["required"] = _required(rest)
        del rest["required"]
    if isinstance(rest.get("additionalProperties"), bool):
        del rest["additionalProperties"]
    return _described(basic, rest)


def _with_alternatives_settled(schema: Object) -> Object:
    """A copy that has a lone alternative's keywords, or the type that all its alternatives have."""
    schema = dict(schema)
    for combiner in _COMBINERS:
        branches = [branch for branch in list_at(schema, combiner) if isinstance(branch, dict)]
        branches = [branch for branch in branches if branch.get("type") != "null"]
        kinds = {_take_type(dict(branch)).get("type") for branch in branches}
        if len(branches) == 1:
            del schema[combiner]
            schema = branches[0] | schema
        elif len(kinds) == 1 and None not in kinds:
            schema.setdefault("type", kinds.pop())
    return schema


def _take_type(rest: Object) -> Object:
    """Takes one type, and the strings that it may be, out of `rest`."""
    taken: Object = {}
    if isinstance(rest.get("const"), str):
        rest["enum"] = [rest.pop("const")]
    choices = list_at(rest, "enum")
    if choices and all(isinstance(choice, str) for choice in choices):
        taken = {"type": "string", "enum": rest.pop("enum")}
    kinds = [kind for kind in list_at(rest, "type") if kind != "null"] or [rest.get("type")]
    if len(kinds) == 1 and isinstance(kinds[0], str):
        taken["type"] = kinds[0]
        del rest["type"]
    return taken
