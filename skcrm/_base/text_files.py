"""From a file, however it was compressed and encoded, to text."""

import codecs
import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from xopen import xopen

FilePath: TypeAlias = str | os.PathLike[str]
#: Pieces of text, each with the number of its first line.
Lines: TypeAlias = Iterator[tuple[int, str]]

MAX_LINE_LENGTH = 2**24
#: A workbook is a zip file, and the only kind that `open_bytes` leaves packed.
WORKBOOK_START = b"PK\x03\x04"

_BLOCK_LENGTH = 2**20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_SAVE_AS_TEXT = "Save the sheet as CSV, or as .xlsx with no password."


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
        file = stack.enter_context(open(os.path.expanduser(name), "rb"))
        # Without a name xopen goes by the content. Downloads often have a wrong ending.
        nameless = stack.enter_context(open(file.fileno(), "rb", closefd=False))
        with reporting_damage(name):
            stream: Any = stack.enter_context(xopen(nameless, "rb", threads=0))
            if stream.peek(4).startswith(WORKBOOK_START):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                if "[Content_Types].xml" in archive.namelist():
                    stream.seek(0)
                else:
                    stream = stack.enter_context(_only_member(archive, name))
            if stream.peek(4).startswith(b"\xd0\xcf\x11\xe0"):
                raise ValueError(f"{name} is an old or locked file. {_SAVE_AS_TEXT}")
        yield stream


@contextmanager
def reporting_damage(
    name: str, remedy: str = "Copy or export it again."
) -> Iterator[None]:
    """Name the file if reading it fails. Each unpacker has errors of its own."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        if type(error) is ValueError:
            raise
        raise ValueError(
            f"{name} is damaged or cut short ({error}). {remedy}"
        ) from error


def read_blocks(stream: Any, name: str, encoding: str | None = None) -> Lines:
    """Yield many whole lines at a time. Bytes that are not UTF-8 become surrogates."""
    if stream.peek(4).startswith(WORKBOOK_START):
        raise ValueError(f"{name} is a workbook. Read it as a table.")
    errors = "strict" if encoding else "surrogateescape"
    encoding = encoding or _tell_encoding(stream.peek(64)[:64])
    try:
        text = io.TextIOWrapper(stream, encoding, errors)
    except LookupError:
        raise ValueError(
            f"encoding must name a text encoding, such as 'cp1251'; got {encoding!r}."
        ) from None
    number = 1
    with text, reporting_damage(name):
        try:
            while block := text.read(_BLOCK_LENGTH) + text.readline(MAX_LINE_LENGTH):
                last = number + block.count("\n", 0, -1)
                if len(block) - block.rfind("\n", 0, -1) - 1 > MAX_LINE_LENGTH:
                    raise ValueError(
                        f"{name}, line {last} is longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} characters. Check that the file is a "
                        "log, with one record per line."
                    )
                yield number, block
                number = last + 1
        except UnicodeError as error:
            raise ValueError(
                f"{name} is not valid {encoding} ({error}). Save it again as UTF-8."
            ) from None


def read_lines(stream: Any, name: str, encoding: str | None = None) -> Lines:
    """Yield each line with its number."""
    return split_lines(read_blocks(stream, name, encoding))


def split_lines(blocks: Lines) -> Lines:
    """Yield the lines of blocks, with their line ends."""
    for number, block in blocks:
        yield from enumerate(io.StringIO(block), start=number)


def _only_member(archive: zipfile.ZipFile, name: str) -> Any:
    members = [
        member
        for member in archive.namelist()
        if not member.endswith("/") and not member.startswith("__MACOSX/")
    ]
    if "content.xml" in members:
        raise ValueError(f"{name} is an OpenDocument file. {_SAVE_AS_TEXT}")
    if len(members) != 1:
        raise ValueError(f"{name} holds {len(members)} files. Unpack the log from it.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # A password, or an unknown method.
        raise ValueError(f"{name} cannot be unpacked here. Unpack it first.") from error


def _tell_encoding(start: bytes) -> str:
    # Statistical detectors take short Windows-1252 files for UTF-16.
    for marks, encoding in _MARKS.items():
        if start.startswith(marks):
            return encoding
    # With no mark, UTF-16 shows by the zero byte beside each Latin letter.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 16:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
