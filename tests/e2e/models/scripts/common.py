"""What the client scripts share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

URL = os.environ.get("URL", "")
KEY = os.environ.get("KEY", "")
LOOKUP = {"name": "lookup", "description": "Finds"}
SCHEMA = {"type": "object"}
NOT_GRANTED = "application_tool_not_granted"
DRIFTED = "release_instructions_drifted"


@contextmanager
def raises(kind: type[Exception], text: str) -> Iterator[list[Exception]]:
    """Expects an error of this kind with this text or code, and puts it in the list."""
    caught: list[Exception] = []
    try:
        yield caught
    except kind as error:
        assert text in str(error) or text == getattr(error, "code", None), error
        caught.append(error)
    assert caught, f"no {kind.__name__} with {text}"
