"""The form of a JSON reply. Its order matters: an answer can depend only on what precedes it."""

import re
from typing import Any

from supmimic.engines.base import Reply, Request
from supmimic.engines.final_answer import final_json, shows_thinking
from supmimic.errors import SupmimicError

Schema = dict[str, Any]


def keys_in(text: str, schema: Schema) -> list[str]:
    """Those of the schema that the final answer has, in the order in which they were written."""
    written = (name.strip().lower() for name in final_json(text) or {})
    return [name for name in dict.fromkeys(written) if name in schema["properties"]]


def follows(text: str, schema: Schema) -> bool:
    return keys_in(text, schema) == list(schema["properties"])


def reasons_first(text: str, schema: Schema) -> bool:
    return keys_in(text, schema)[:1] == list(schema["properties"])[:1]


def is_out_of_order(text: str, schema: Schema) -> bool:
    """Whether the schema's first key, the reasons, follows another with no thinking before."""
    reasons = next(iter(schema["properties"]))
    return reasons in keys_in(text, schema)[1:] and not shows_thinking(text)


def check_order(model: str, reply: Reply, schema: Schema | None) -> None:
    if schema and not reply.cut_off and is_out_of_order(reply.text, schema):
        raise not_held(model, schema)


def not_held(model: str, schema: Schema) -> SupmimicError:
    return SupmimicError(
        f"{model} did not write {', '.join(schema['properties'])} in that order, and could not be "
        "made to, so its answer did not follow from its reasons. Use vllm/, hf/ or a server that "
        "enforces JSON schemas. A benchmark can also be asked with --mode score."
    )


def on_one_line(schema: Schema) -> Schema:
    """For llguidance. With free white space, a small model can spend its reply on line breaks."""
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    return schema | {"x-guidance": spacing}


def numbered(schema: Schema) -> Schema:
    """With keys like `1_rationale`, whose sorted order is the right one."""
    names = _numbers(schema)
    return schema | {
        "properties": {names[name]: field for name, field in schema["properties"].items()},
        "required": [names[name] for name in schema.get("required", ())],
    }


def unnumbered(text: str, schema: Schema) -> str:
    for name, key in _numbers(schema).items():
        text = re.sub(rf'(?<!\\)"{re.escape(key)}"(?=\s*:)', f'"{name}"', text)
    return text


def _numbers(schema: Schema) -> dict[str, str]:
    width = len(str(len(schema["properties"])))
    return {name: f"{at:0{width}}_{name}" for at, name in enumerate(schema["properties"], 1)}


def probe(opening: str) -> Request:
    """Nothing but its schema names these keys, which are not in the alphabet's order."""
    fields = {name: {"type": "string", "enum": ["a"]} for name in ("zebra", "apple")}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    messages = [{"role": "user", "content": f"{opening}- reply with a JSON object."}]
    return Request(messages, 64, schema | {"additionalProperties": False})
