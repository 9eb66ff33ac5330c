"""The `poise` command. Each command's module imports its heavy libraries only when it runs."""

import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator

from cyclopts import App, Parameter

from poise.batch.console import print_error
from poise.batch.interrupts import treat_stop_signals_as_interrupt
from poise.batch.options import join_coordinate_arguments
from poise.cli import (
    compare,
    evaluate,
    explain,
    export,
    label,
    live,
    models,
    motion,
    occupancy,
    predict,
    train,
)
from poise.core.errors import PoiseError

_EXTRAS = {
    **dict.fromkeys(("torch", "torchvision", "timm", "safetensors", "matplotlib", "onnxscript"), "train"),
    **dict.fromkeys(("onnx", "nncf"), "quantise"),
    "pyarrow": "parquet",
    "pythermalcomfort": "comfort",
    "ray": "ray",
}

app = App(
    name="poise",
    help="Multi-person pose estimation for images, video and cameras.",
    help_format="markdown",
    default_parameter=Parameter(negative=()),
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "predict": predict.predict,
    "live": live.live,
    "occupancy": occupancy.occupancy,
    "motion": motion.motion,
    "compare": compare.compare,
    "models": models.models,
    "train": train.train,
    "export": export.export,
    "eval": evaluate.evaluate,
    "label": label.label,
    "explain": explain.explain,
}
for _index, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name, sort_key=_index)


def _format_install_command(extra: str) -> str:
    """Return a pip command for the packages of `extra`, which works however poise itself was installed."""
    return "pip install " + " ".join(f'"{requirement}"' for requirement in _list_requirements(extra))


def _list_requirements(extra: str) -> Iterator[str]:
    from importlib.metadata import requires

    for line in requires("poise") or ():
        requirement, _, marker = line.partition(";")
        if re.search(rf"extra == .{extra}.", marker):
            nested = re.fullmatch(r"poise\[(\w+)\]", requirement.strip())
            yield from _list_requirements(nested[1]) if nested else [requirement.strip()]


def main() -> None:
    """Run the command line; a problem that the user can fix is one line and exit status 1."""
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about large images and malformed metadata
    treat_stop_signals_as_interrupt()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(join_coordinate_arguments(sys.argv[1:]))
    except BrokenPipeError:  # the reader closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (PoiseError, OSError) as error:
        print_error(error)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        print_error(f"this needs {error.name}: {_format_install_command(_EXTRAS[error.name])}")
    sys.exit(1)
