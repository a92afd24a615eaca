"""Documents from text files, read a block at a time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

BLOCK_CHARACTERS = 1 << 15
JSON_LINES = (".jsonl", ".ndjson")
BYTE_ORDER_MARK = "\ufeff"

#: A document's text, in blocks that may end anywhere.
Document = Iterable[str]


class TextError(Exception):
    """The input cannot be tokenized; the message says why, for the user."""


def read_documents(
    paths: Sequence[Path], encoding: str, field: str | None
) -> Iterator[Document]:
    """A file is one document, unless its name or a `field` makes it JSON Lines."""
    for path in paths:
        if field is None and path.suffix.lower() not in JSON_LINES:
            yield _read(path, encoding, by_line=False)
            continue
        for number, line in enumerate(_read(path, encoding, by_line=True), 1):
            if line.strip():
                text = _text_of(line, field or "text", f"{path}, line {number}")
                starts = range(0, len(text), BLOCK_CHARACTERS)
                yield [text[start : start + BLOCK_CHARACTERS] for start in starts]


def _read(path: Path, encoding: str, by_line: bool) -> Iterator[str]:
    advice = "give plain text, and name its encoding with --encoding"
    with path.open(encoding=encoding) as file:
        parts = file if by_line else iter(lambda: file.read(BLOCK_CHARACTERS), "")
        try:
            for part in chain([next(parts, "").removeprefix(BYTE_ORDER_MARK)], parts):
                # UTF-16 can pass for UTF-8 full of NULs; scraped text has a few.
                if part.count("\0") * 10 > len(part):
                    raise TextError(f"{path} is binary, or not {encoding}; {advice}")
                yield part
        except UnicodeError as error:
            raise TextError(f"{path} is not {encoding} ({error}); {advice}") from None


def _text_of(line: str, field: str, place: str) -> str:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise TextError(f"{place} is not a whole JSON object: {error.msg}") from None
    text = record.get(field) if isinstance(record, dict) else None
    if not isinstance(text, str):
        raise TextError(f"{place} has no string {field!r}; name the key with --field")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise TextError(f"{place} has half of a surrogate pair") from None
    return text
