"""Checks docs/commands.md. Run this file as a script to write that page again from the `--help` texts."""

import inspect
import re
from pathlib import Path

import pytest

from poise.cli import app

PAGE_PATH = Path(__file__).parents[2] / "docs" / "commands.md"
COMMAND_NAMES = [name for name in app if not name.startswith("-")]
SHARED_GROUPS = {name: f"{name} options" for name in ("Model", "Source", "3D")}


def list_arguments(command_name):
    """Return each argument as (shared group or None, its spellings, its help text)."""
    command, rows = app[command_name], []
    for argument in command.assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    ):
        if not argument.show:
            continue
        names = [argument.name.upper()] if argument.is_positional_only() else list(argument.names)
        text = " ".join((argument.parameter.help or "").split())
        default = argument.field_info.default
        if isinstance(default, str | int | float) and not isinstance(default, bool) and default:
            text += f" Default: {default}."
        rows.append(
            (SHARED_GROUPS.get(argument.parameter.group[0].name) if argument.keys else None, names, text)
        )
    return rows


def format_table(rows):
    lines = [f"| {', '.join(f'`{name}`' for name in names)} | {text} |" for _, names, text in rows]
    return "\n".join(["| argument | meaning |", "|---|---|", *lines])


def render_page():
    sections, shared_rows = [], {}
    for name in COMMAND_NAMES:
        rows = list_arguments(name)
        groups = dict.fromkeys(group for group, _, _ in rows if group)
        shared_rows |= {group: [row for row in rows if row[0] == group] for group in groups}
        sections += [f"## poise {name}", inspect.getdoc(app[name].default_command).partition("\n")[0]]
        if own_rows := [row for row in rows if not row[0]]:
            sections.append(format_table(own_rows))
        if links := [f"[{group}](#{group.lower().replace(' ', '-')})" for group in groups]:
            sections.append(f"Also: {', '.join(links)}.")
    for group, rows in shared_rows.items():
        sections += [f"## {group}", format_table(rows)]
    introduction = (
        "`poise COMMAND --help` prints the same, with choices and defaults. The exit status is\n"
        "0 on success, 1 after an error, and 130 after an interrupt."
    )
    return "\n\n".join(["# Commands", introduction, *sections]) + "\n"


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_the_page_names_every_option_of_the_command(command_name):
    sections = dict(re.findall(r"(?ms)^## ([^\n]+)(.*?)(?=^## |\Z)", PAGE_PATH.read_text("utf-8")))
    text = sections[f"poise {command_name}"]
    text += "".join(sections[group] for group in SHARED_GROUPS.values() if f"[{group}]" in text)
    expected = {name for _, names, _ in list_arguments(command_name) for name in names}
    assert set(re.findall(r"`([^`]+)`", "".join(re.findall(r"(?m)^\|[^|]+", text)))) == expected


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
