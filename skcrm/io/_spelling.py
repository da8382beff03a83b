"""Text in one spelling, whichever system wrote it."""

import re
import unicodedata

from skcrm.io._faults import LineError

_UNDECODED = re.compile("[\udc80-\udcff]")
# Western words have few accents in a row; other scripts have nothing else.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}")


def clean(line: str) -> str:
    """Return a line with composed accents, as Windows-1252 if it is not UTF-8.

    Lines are judged one by one, because joined files may differ in their encoding.
    """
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
