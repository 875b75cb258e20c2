"""`watch(pattern=)`: which file names count, and the fields that they hold."""

import calendar
import posixpath
import re
import unicodedata
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from itertools import pairwise
from typing import Self

from data_engine.errors import FlowValidationError
from data_engine.model.arguments import require
from data_engine.model.files import base_name

FieldValue = str | int | date
_TOKEN = re.compile(r"\*\*/|\*|\{\{|\}\}|\{[^{}]*\}|.", re.S)
_FIELD = re.compile(r"\{([^{}:]*):?([^{}]*)\}")
_DATE_SHAPES = {
    **dict.fromkeys("mdyHMS", r"\d\d"),
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "q": r"\d",
    "b": r"[^\W\d_]{3}",
    "B": r"[^\W\d_]+",
}
"""What each part of a date looks like, even when it is mistyped."""
_DATE_CODES = _DATE_SHAPES | {
    "Y": r"(?:19|20)\d\d",
    "q": "[1-4]",
    "m": "(?:0[1-9]|1[0-2])",
    "d": r"(?:0[1-9]|[12]\d|3[01])",
    "b": f"(?:{'|'.join(map(re.escape, calendar.month_abbr[1:]))})",
    "B": f"(?:{'|'.join(map(re.escape, calendar.month_name[1:]))})",
}
"""What each part can really be, so that an account number or the end of a word is not taken for a date."""
_FORMS = "{branch} for text, {version:d} for a number, or {month:%Y-%m} for a date"


@dataclass(frozen=True)
class FilePattern:
    text: str
    formats: dict[str, str] = field(compare=False)
    """For each field, in the pattern's order: `""` for text, `"d"` for a number, or a date's format."""
    _regex: re.Pattern[str] = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        tokens = _tokens(text)
        _check_shape(text, tokens)
        formats: dict[str, str] = {}
        parts = []
        for at, (before, token) in enumerate(pairwise(["", *tokens])):
            if found := _FIELD.fullmatch(token):
                name, form = found.groups()
                _check_field(text, name, form, formats)
                formats[name] = form
                # Without this guard, a star before a number would take all but its last digit.
                guard = r"(?<!\d)" if before == "*" and form == "d" else ""
                parts.append(f"{guard}(?P<{name}>{_field_regex(form)})")
            elif token == "*":
                # The first date in a name counts. Otherwise "2026-03 resent 2026-04-02" would be April's.
                parts.append("[^/]*?" if _next_field_is_a_date(tokens[at:]) else "[^/]*")
            else:
                parts.append("(?:.*/)?" if token == "**/" else re.escape(token[0]))
        return cls(text, formats, re.compile("".join(parts), re.I | re.S))

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.formats)

    @cached_property
    def date_field(self) -> str | None:
        """The most exact date field. A pattern may have two, such as a folder's year and a name's day."""
        dates = [name for name, form in self.formats.items() if "%" in form]
        return min(dates, key=self.days_in, default=None)

    def days_in(self, name: str) -> int:
        """How exact a date field is, as the most days that one of its values can cover."""
        for codes, days in (("%[dj]", 1), ("%[mbB]", 31), ("%q", 92)):
            if re.search(codes, self.formats[name]):
                return days
        return 366

    def match(self, key: str) -> dict[str, FieldValue] | None:
        """The file's fields, or `None`. With no `/` in the pattern, only the file's name is looked at."""
        if not (found := self._regex.fullmatch(self._compared(key))):
            return None
        try:
            return {name: _value(found[name], form) for name, form in self.formats.items()}
        except ValueError:  # The digits are no date, as in 30 February.
            return None

    def almost_matches(self, key: str) -> bool:
        """Whether a name that does not match was probably meant to.

        Such a name holds a word of the pattern, or a date like the pattern's with any separators.
        """
        name = _composed(base_name(key)).casefold()
        has_date = self._loose_date_regex and self._loose_date_regex.search(name)
        return bool(has_date) or any(word in name for word in self._words)

    def why_not(self, key: str) -> str:
        """What is wrong with a name that does not match."""
        stem, suffix = posixpath.splitext(key)
        wanted = posixpath.splitext(self.text)[1]
        if re.fullmatch(r"\.\w+", wanted) and self.match(stem + wanted) is not None:
            return f"it has {suffix or 'no extension'}, and the pattern {self.text} takes only {wanted}"
        if found := self._regex_of_shapes.fullmatch(self._compared(key)):
            for name, form in self.formats.items():
                try:
                    _value(found[name], form)
                except ValueError:
                    return f"the calendar has no {found[name]}, the {name} in the pattern {self.text}"
        return f"{'almost matches' if self.almost_matches(key) else 'does not match'} the pattern {self.text}"

    @cached_property
    def _regex_of_shapes(self) -> re.Pattern[str]:
        """The pattern with any digits in its dates."""
        text = self._regex.pattern
        for code in "md":
            text = text.replace(_DATE_CODES[code], _DATE_SHAPES[code])
        return re.compile(text, self._regex.flags)

    def fill(self, values: dict[str, FieldValue]) -> str:
        """The name of a file with these fields. A star stands for what is not known."""

        def spelled(token: str) -> str:
            if not (found := _FIELD.fullmatch(token)):
                return token[0] if token in ("{{", "}}") else token
            value = values.get(found[1], "*")
            if not isinstance(value, date):
                return str(value)
            return value.strftime(found[2].replace("%q", str((value.month + 2) // 3)))

        return re.sub(r"\*+(?!\*?/)", "*", "".join(map(spelled, _tokens(self.text))))

    def _compared(self, key: str) -> str:
        return _composed(key if "/" in self.text else base_name(key))

    @cached_property
    def _stem_tokens(self) -> list[str]:
        """The tokens of the file's name, with no folder and no extension."""
        tokens = _tokens(self.text)
        start = max((at + 1 for at, token in enumerate(tokens) if token in ("/", "**/")), default=0)
        name = "".join(tokens[start:])
        stem, suffix = posixpath.splitext(name)
        return _tokens(stem if re.fullmatch(r"\.[\w*]+", suffix) else name)

    @cached_property
    def _words(self) -> list[str]:
        literal = "".join(token if len(token) == 1 else " " for token in self._stem_tokens)
        return re.findall(r"[^\W\d_]{3,}", literal.casefold())

    @cached_property
    def _loose_date_regex(self) -> re.Pattern[str] | None:
        """Finds the pattern's date in a name, whatever separates its parts."""
        forms = (
            found[2] for token in self._stem_tokens if (found := _FIELD.fullmatch(token)) and "%" in found[2]
        )
        if (form := next(forms, None)) is None:
            return None
        parts = (r"\d\d?" if code in "md" else _DATE_SHAPES[code] for code in re.findall("%(.)", form))
        return re.compile(r"[\W_]*".join(parts))


def comparable(value: FieldValue) -> str:
    """A field's value in the form in which it is compared, ignoring letter case and outer spaces."""
    return _composed(str(value)).strip().casefold()


def _composed(text: str) -> str:
    """Spell each accented letter as one character, since macOS spells it as two."""
    return unicodedata.normalize("NFC", text)


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(_composed(text))


def _next_field_is_a_date(tokens: list[str]) -> bool:
    return "%" in next((found[2] for token in tokens if (found := _FIELD.fullmatch(token))), "")


def _check_shape(text: str, tokens: list[str]) -> None:
    require("\\" not in text, f"Write the folders of pattern={text!r} with forward slashes.")
    require(
        not {"", ".", ".."} & set(text.split("/")),
        f'pattern={text!r} must name files under the source, as "*.xlsx" or "2026/*.xlsx" does.',
    )
    require("?" not in tokens, f"pattern={text!r} has a question mark. Write * for any text.")
    for lone in {"{", "}"} & set(tokens):
        raise FlowValidationError(f"pattern={text!r} has a lone {lone}. Write {_FORMS}.")
    # Where two texts touch, any split is a guess, by which "New York" could replace "New Jersey".
    for pair in pairwise(tokens):
        is_text = [bool((found := _FIELD.fullmatch(token)) and not found[2]) for token in pair]
        require(
            not (all(is_text) or (any(is_text) and "*" in pair)),
            f"pattern={text!r} has {''.join(pair)}, so nothing says where one text ends and the next begins. "
            f"Write what stands between them, as in {'_'.join(pair)}, or leave one out.",
        )


def _check_field(text: str, name: str, form: str, earlier: dict[str, str]) -> None:
    token = f"{{{name}:{form}}}" if form else f"{{{name}}}"
    require(name.isidentifier(), f"pattern={text!r} has {token}, which names no field. Write {_FORMS}.")
    require(
        name.casefold() not in map(str.casefold, earlier),
        f"pattern={text!r} has the field {name!r} twice. Write * for the second.",
    )
    if form in ("", "d"):
        return
    codes = re.findall("%(.?)", form)
    if not codes or not set(codes) <= _DATE_CODES.keys() or len(set(codes)) < len(codes):
        known = ", ".join(f"%{code}" for code in _DATE_CODES)
        raise FlowValidationError(f"pattern={text!r} has {token}. Write {_FORMS}. A date may use {known}.")
    require({"Y", "y"} & set(codes), f"pattern={text!r} has {token}, a date with no year. Add %Y to it.")
    require(
        "d" not in codes or {"m", "b", "B"} & set(codes),
        f"pattern={text!r} has {token}, a day with no month. Add %m to it; %M is the minute.",
    )
    require(
        "M" not in codes or "H" in codes,
        f"pattern={text!r} has {token}, where %M is the minute. Write %m for the month.",
    )


def _field_regex(form: str) -> str:
    if not form:
        return "[^/]+?"
    if form == "d":
        return r"\d{1,18}(?!\d)"
    return re.sub("%(.)|(.)", lambda part: _DATE_CODES[part[1]] if part[1] else re.escape(part[2]), form)


def _value(text: str, form: str) -> FieldValue:
    if not form:
        return text.strip()
    if form == "d":
        return int(text)
    if "%q" in form:  # Python has no code for a quarter, so its digit is read as plain text.
        before = re.match(_field_regex(form.partition("%q")[0]), text, re.I)
        quarter = text[before.end() if before else 0]
        day = datetime.strptime(text, form.replace("%q", quarter)).date()
        return day if re.search("%[mbBj]", form) else day.replace(month=3 * int(quarter) - 2)
    moment = datetime.strptime(text, form)
    return moment if re.search("%[HMS]", form) else moment.date()
