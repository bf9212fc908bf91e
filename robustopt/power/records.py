"""Checked records, read from JSON with errors that name the unit and the field."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from robustopt import ModelError

MOST_BYTES = 200_000_000
METADATA_FIELDS = {
    *("name", "id", "title", "description", "comment", "comments", "note", "notes"),
    *("source", "author", "license", "version", "date", "metadata", "$schema"),
}
_IGNORE_OPTION = "To skip unknown fields, pass --ignore-unknown-fields (`read_case(..., ignore_unknown_fields=True)`)."


class CaseError(ModelError):
    """A case or solution file cannot be read. The message names the unit and the field."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, ser_json_inf_nan="strings")


class CaseRecord(Record):
    """An object in a case file. A field that is neither declared nor in ``METADATA_FIELDS`` is an error."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or (info.context or {}).get("ignore_unknown_fields"):
            return data
        faults = []
        for key in data:
            normalized = str(key).strip().casefold()
            if key in cls.model_fields or normalized in METADATA_FIELDS:
                continue
            similar = get_close_matches(normalized, cls.model_fields, 1)
            remedy = f"name it '{similar[0]}', or remove it" if similar else "correct or remove it"
            faults.append(f"the field '{key}' is not known; {remedy}")
        if faults:
            raise PydanticCustomError("unknown_field", "{faults}", {"faults": "; ".join(faults)})
        return data


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:  # a pipe has no size to ask for
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise CaseError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise CaseError(f"{path} is larger than the limit of {MOST_BYTES // 10**6} MB; keep only the part you need.")
    return content


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path), object_pairs_hook=lambda pairs: _without_repeats(pairs, path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CaseError(f"{path} is not valid JSON in UTF-8: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise CaseError(f"{path} has '{key}' twice in one object; rename or remove one.")
        found[key] = value
    return found


def validated(kind: Any, data: Any, source: str, *, ignore_unknown_fields: bool = False) -> Any:
    """``kind`` built from ``data``, or an error that lists the first faults by unit and field."""
    try:
        return kind.model_validate(data, context={"ignore_unknown_fields": ignore_unknown_fields})
    except ValidationError as error:
        faults = [_fault(details) for details in error.errors()]
        more = [f"… and {len(faults) - 5} more"] if len(faults) > 5 else []
        if any(details["type"] == "unknown_field" for details in error.errors()):
            more.append(_IGNORE_OPTION)
        raise CaseError("\n  ".join([f"{source} is not valid:", *faults[:5], *more])) from None


def _fault(details: Any) -> str:
    place = list(details["loc"])
    words = []
    if len(place) > 1 and str(place[0]).endswith("_generators"):
        words, place = [f"unit '{place[1]}'"], place[2:]
    if place:
        words.append("".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip("."))
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "missing":
        message = "is missing; add it"
    elif details["type"] == "extra_forbidden":
        message = "is not known; check its spelling"
    elif details["type"] == "model_type":
        message = "should be a JSON object with the PGLib-UC fields"
    elif not isinstance(details["input"], dict | list):
        message += f", not {details['input']!r:.40}"
    return ": ".join([", ".join(words), message]) if words else message
