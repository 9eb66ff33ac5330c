"""Reading a small, hand-written TOML file, with errors that give the line number."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError, format_error

_MAX_CHARACTERS = 100_000
_STATEMENT_START = re.compile(r"[^#]*=|\s*\[+\s*[^\W\d]|\s*\[+\s*[\"']")


@dataclass(frozen=True)
class Setting:
    """A value in the file, with the keys and list indices that lead to it."""

    path: Path
    file_text: str
    keys: tuple[str | int, ...]
    value: Any

    @property
    def name(self) -> str:
        """The last key, normalized."""
        return normalize_key(str(self.keys[-1]))

    def __iter__(self) -> Iterator[Setting]:
        """Iterate over the items of a table or a list."""
        items = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
        return (Setting(self.path, self.file_text, (*self.keys, key), value) for key, value in items)

    def create_error(self, message: str) -> PoiseError:
        """Return an error that gives this setting's file and line."""
        return PoiseError(f"{self.path}, line {self._find_line_number()}: {message}")

    def parse_number(self, minimum: float, maximum: float, unit: str) -> float:
        """Return the value, which may be quoted, as a number from `minimum` to `maximum`."""
        with suppress(ValueError):
            if minimum <= (number := float(str(self.value))) <= maximum:
                return number
        raise self.create_error(
            f"{self.name} must be from {minimum:g} to {maximum:g} {unit}, got {self.value!r}"
        )

    def parse_text(self) -> str:
        """Return the value as non-empty text. The error omits the value, which may hold a password."""
        if isinstance(self.value, dict | list) or not str(self.value).strip():
            raise self.create_error(f"{self.name} must be one non-empty string in quotes")
        return str(self.value).strip()

    def _find_line_number(self) -> int:
        """Bisect for the longest prefix of the file that parses and does not contain this setting."""
        lines = self.file_text.split("\n")
        starts = [index for index, line in enumerate(lines) if _STATEMENT_START.match(line)]
        while len(starts) > 1:
            middle = len(starts) // 2
            try:
                table = tomllib.loads("\n".join(lines[: starts[middle]]))
            except tomllib.TOMLDecodeError:  # the line is inside a multi-line value
                del starts[middle]
                continue
            starts = starts[:middle] if self._is_in(table) else starts[middle:]
        return starts[0] + 1 if starts else 1

    def _is_in(self, table: Any) -> bool:
        try:
            for key in self.keys:
                table = table[key]
        except LookupError:
            return False
        return True


def read_settings(path: Path) -> Setting:
    """Return the file's top-level table."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise PoiseError(f"{path}: too long for a settings file, at over {_MAX_CHARACTERS:,} characters")
        if not text.strip():
            raise PoiseError(f"{path}: the settings file is empty")
        return Setting(path, text, (), tomllib.loads(text))
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].count(b"\n") + 1
        raise PoiseError(f"{path}, line {line_number}: not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        lines = text.rstrip().split("\n")
        line_number = min(error.lineno, len(lines))
        excerpt = re.sub(r"(://|\S*@).*", "...", lines[line_number - 1].strip())[:80]  # URLs can hold secrets
        hint = 'text goes in straight "quotes", and numbers are written like 21.5, without units'
        cause = error.msg[0].lower() + error.msg[1:]
        raise PoiseError(f"{path}, line {line_number}: {cause} in `{excerpt}`; {hint}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise PoiseError(f"{path}: {format_error(error)}") from error


def normalize_key(key: str) -> str:
    """Map `Floor area` and `floor-area` to `floor_area`."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def format_suggestion(name: str, valid_names: Collection[str]) -> str:
    """Suggest the closest of `valid_names`, or list them all."""
    matches = difflib.get_close_matches(name, valid_names, 1)
    return f"did you mean {matches[0]}?" if matches else f"choose from {', '.join(valid_names)}"
