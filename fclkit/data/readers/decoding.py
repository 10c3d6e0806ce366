"""Which encoding a text file has, and when a file that does not say can be trusted."""

import codecs
import gzip
import re
from pathlib import Path
from typing import IO, Any

from fclkit.errors import FclkitError

WESTERN = "cp1252"  # what Excel saves in western Europe and the Americas
OTHERS = ("cp1250", "cp1251", "mac-roman", "shift-jis")
MEND = (
    "Name its encoding, as in --encoding cp1252 (in Python: encoding='cp1252'). "
    f"Others are {', '.join(OTHERS)}."
)

# Where a byte is a Western character. Elsewhere it reads as well in another code page.
_CONSONANT = "[b-df-hj-np-tv-xz]"
_FITS = re.compile(
    "|".join(
        (
            "[àáâäéöúüß°±µ]",
            r"(?<=\w)[åçëíîóô]",  # at the start of a word, MacRoman's capitals
            "(?<=[aeiou])ñ(?=[aeiouáéíó])",  # Polish has ń there, but never before a vowel
            f"(?<={_CONSONANT})[æøè](?![aeiouyáéí])",  # ć, ř and č stand beside vowels
            r"(?<=\w)(ã[oe]|õe|ê([tm]e|t\b))|œu",  # not ă, ő, ę or ś
            "(?<![a-z])[–€](?![a-z])",  # in a word, MacRoman's ñ and Ä
        )
    )
)


def opened(path: Path, mode: str, **how: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **how)


def stated(path: Path, given: str | None) -> str | None:
    """The encoding that the file's bytes prove, or else the one that the user gave."""
    with opened(path, "rb") as file:
        start = file.read(3)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return given if given and "32" in given else "utf-16"
        if start == codecs.BOM_UTF8:
            return "utf-8-sig"
        if given:
            return given
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return None
    return "utf-8"


def is_western(text: str) -> bool:
    """Whether text that was read as Windows-1252 makes sense in that code page alone."""
    if text.isascii():
        return True
    if re.fullmatch(r"([^\0-\x7f°µ].)+|[^\0-\x7f]+", text):  # could be wholly of another script
        return False
    words = [word for word in re.findall(r"[^\W\d_]+", text.replace("µ", "")) if not word.isascii()]
    return _FITS.sub("", text.lower()).isascii() and all(
        re.search("[a-zA-Z]", word) and (word.islower() or word.istitle() or word.isupper())
        for word in words
    )


def unclear(text: str, place: str) -> FclkitError:
    """The error for text that is not `is_western`, with its readings."""
    raw = text.encode(WESTERN, errors="replace")
    readings = {name: raw.decode(name, errors="replace") for name in (WESTERN, *OTHERS)}
    shown = [f"{read[:40]!r} in {name}" for name, read in readings.items() if "\ufffd" not in read]
    return FclkitError(f"{place} is {', '.join(shown)}, as the file is not UTF-8. {MEND}")
