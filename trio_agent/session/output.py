"""The form that a turn's answer must have."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import orjson

from ..protocol.errors import InvalidInput, InvalidOutput
from ..protocol.exact_json import load_json
from ..protocol.ops import UserInput
from ..tools.shapes import Mismatch, shape_of


@attrs.frozen
class OutputForm:
    schema: dict[str, Any]
    strict: bool
    _convert: Callable[[Any], Any]

    def parse(self, text: str) -> Any:
        """Some servers ignore the schema, so the answer is checked here too."""
        try:
            return self._convert(load_json(text))
        except Mismatch as error:
            raise InvalidOutput(f"The answer does not fit: {error}.") from error
        except (ValueError, RecursionError) as error:
            raise InvalidOutput(f"The answer is not JSON ({error}): {text[:200]!r}") from error


def output_form(op: UserInput) -> OutputForm | None:
    if op.output_type is not None:
        if op.output_schema is not None:
            raise InvalidInput("Give either output_schema or output_type.")
        try:
            shape = shape_of(op.output_type)
        except (NameError, TypeError) as error:
            raise InvalidInput(f"The output type cannot be used: {error}.") from error
        if "properties" not in shape.schema:
            raise InvalidInput(
                "The output type must be an attrs class, a dataclass or a TypedDict."
            )
        strict = op.strict_output and _can_be_strict(shape.schema)
        return OutputForm(shape.schema, strict, lambda value: shape.parse(value, "answer"))
    if op.output_schema is None:
        return None
    if not isinstance(op.output_schema, Mapping):
        raise InvalidInput(f"The output schema must be a dict, not {op.output_schema!r}.")
    try:
        schema = orjson.loads(orjson.dumps(op.output_schema, default=dict))
    except TypeError as error:
        raise InvalidInput(f"The output schema is not JSON: {error}.") from error
    return OutputForm(schema, op.strict_output, lambda value: _validated(value, schema))


def _can_be_strict(schema: dict[str, Any]) -> bool:
    """Servers refuse strict mode for optional fields, open objects and values of any type."""
    fields = schema.get("properties", {})
    if schema.get("type") == "object" and set(schema.get("required", [None])) != set(fields):
        return False
    inner = [
        *fields.values(),
        *schema.get("anyOf", ()),
        *([schema["items"]] if "items" in schema else ()),
    ]
    return ("type" in schema or "anyOf" in schema) and all(map(_can_be_strict, inner))


def _validated(value: Any, schema: dict[str, Any]) -> Any:
    import jsonschema
    import referencing
    import referencing.exceptions

    try:
        jsonschema.validate(value, schema, registry=referencing.Registry())  # which fetches nothing
    except jsonschema.ValidationError as error:
        raise Mismatch(f"at {error.json_path}, {error.message[:200]}") from error
    except (jsonschema.SchemaError, referencing.exceptions.Unresolvable) as error:
        raise InvalidOutput(f"The output schema is not valid: {str(error)[:200]}") from error
    return value
