"""From a file, however it was compressed and encoded, to numbered lines."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias

from skcrm._base.extras import import_extra
from skcrm.io._faults import LineError

FilePath: TypeAlias = str | os.PathLike[str]
Lines: TypeAlias = Iterator[tuple[int, str]]

MAX_LINE_LENGTH = 2**24

_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western words have few accents in a row; other scripts have nothing else.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}")
_SAVE_AS_TEXT = "is a spreadsheet. Save the sheet as CSV."


def name_of(path: Any) -> str:
    """Return a path as messages show it."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"Pass the path of a file; got a {type(path).__name__}.")
    return os.fspath(path)


@contextmanager
def open_bytes(path: FilePath) -> Iterator[Any]:
    """Open a file for reading and peeking, unpacked if its content is compressed."""
    name = name_of(path)
    with ExitStack() as stack:
        stream = stack.enter_context(open(os.path.expanduser(name), "rb"))
        try:
            unpacked = _unpack(stream, name, stack)
            yield stack.enter_context(unpacked)
        except _DAMAGE as error:
            raise ValueError(
                f"{name} is damaged or cut short ({error}). Copy or export it again."
            ) from error


def read_lines(stream: Any, name: str, encoding: str | None = None) -> Lines:
    """Yield each line with its number. Pass it through `clean` before use."""
    errors = "strict" if encoding else "surrogateescape"
    encoding = encoding or _tell_encoding(stream.peek(64)[:64])
    try:
        text = io.TextIOWrapper(stream, encoding, errors)
    except LookupError:
        raise ValueError(
            f"encoding must name a text encoding, such as 'cp1251'; got {encoding!r}."
        ) from None
    next_line = partial(text.readline, MAX_LINE_LENGTH + 1)
    try:
        with text:
            for number, line in enumerate(iter(next_line, ""), start=1):
                if len(line) > MAX_LINE_LENGTH:
                    raise ValueError(
                        f"{name}, line {number} is longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} characters. Check that the file is a "
                        "log, with one record a line."
                    )
                yield number, line
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not valid {encoding} ({error}). Save it again as UTF-8."
        ) from None


def clean(line: str) -> str:
    """Return a line in one spelling, whichever system wrote it."""
    if "\0" in line:
        raise LineError("not text", "the line holds NUL bytes.")
    if line.isascii():
        return line
    if _UNDECODED.search(line):
        raw = line.encode(errors="surrogateescape")
        has_utf8 = not _UNDECODED.sub("", line).isascii()
        if has_utf8 or _NOT_WESTERN.search(raw):
            raise LineError(
                "unknown encoding",
                "the line is neither UTF-8 nor Windows-1252. Save the file as UTF-8.",
            )
        line = raw.decode("cp1252")
    # Files that were joined have a byte-order mark at each seam.
    return unicodedata.normalize("NFC", line.lstrip("\ufeff"))


def _unpack(stream: Any, name: str, stack: ExitStack) -> Any:
    start = stream.peek(10)[:10]
    if start.startswith(b"\x1f\x8b"):
        return io.BufferedReader(gzip.GzipFile(fileobj=stream))
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
        return bz2.BZ2File(stream)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(stream)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        arrow = import_extra("pyarrow", "io")
        return io.BufferedReader(arrow.CompressedInputStream(stream, "zstd"))
    if start.startswith(b"PK\x03\x04"):
        return _only_member(stack.enter_context(zipfile.ZipFile(stream)), name)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{name} {_SAVE_AS_TEXT}")
    return stream


def _only_member(archive: zipfile.ZipFile, name: str) -> Any:
    members = [
        member
        for member in archive.namelist()
        if not member.endswith("/") and not member.startswith("__MACOSX/")
    ]
    if {"[Content_Types].xml", "content.xml"} & set(members):
        raise ValueError(f"{name} {_SAVE_AS_TEXT}")
    if len(members) != 1:
        raise ValueError(f"{name} holds {len(members)} files. Unpack the log from it.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # A password, or an unknown method.
        raise ValueError(f"{name} cannot be unpacked here. Unpack it first.") from error


def _tell_encoding(start: bytes) -> str:
    for marks, encoding in _MARKS.items():
        if start.startswith(marks):
            return encoding
    # With no mark, UTF-16 shows by the zero byte beside each Latin letter.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 16:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
