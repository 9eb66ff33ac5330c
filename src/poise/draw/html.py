"""Self-contained HTML reports, rendered from the Jinja2 templates in `draw/templates` with autoescaping."""

import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poise.media.files import atomic_write

if TYPE_CHECKING:
    from jinja2 import Environment


def format_number(value: float, decimals: int = 0, unit: str = "") -> str:
    """Format `value` with thousands separators and `unit`; NaN gives a dash."""
    return "\N{EN DASH}" if math.isnan(value) else f"{round(value, decimals) + 0:,.{decimals}f}{unit}"


def format_timestamp(seconds: float, decimals: int = 0) -> str:
    """Format `seconds` as a video player does: 1:05, or 2:01:05."""
    minutes, remainder = divmod(round(abs(seconds), decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    prefix = f"{hours}:{minutes:02}" if hours else minutes
    return f"{'-' if seconds < 0 else ''}{prefix}:{remainder:0{3 + decimals if decimals else 2}.{decimals}f}"


def format_interval(start_s: float, end_s: float) -> str:
    """Format an interval to a tenth of a second, and at least that long."""
    return f"{format_timestamp(start_s, 1)}-{format_timestamp(max(end_s, round(start_s, 1) + 0.1), 1)}"


def render_template(template_name: str, /, **context: Any) -> str:
    """Render a template. Every value in `context` is escaped unless it is `markupsafe.Markup`."""
    return _create_environment().get_template(template_name).render(context)


def write_html(path: Path, template_name: str, /, **context: Any) -> None:
    """Atomically write a page that runs no script and loads no other file.

    Args:
        path: The output file.
        template_name: A template that extends `base.html`.
        context: Its variables. `base.html` reads `title`, `subtitle` and, optionally, `warnings`.
    """
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(render_template(template_name, **context), "utf-8", "backslashreplace")


@cache
def _create_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("poise.draw"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_number,
        "timestamp": format_timestamp,
        "interval": format_interval,
    }
    return environment
