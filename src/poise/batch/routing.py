"""Which outputs each input goes to. Whatever can be refused is refused here, before any work."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from poise.batch.pipeline import Pipeline
from poise.batch.saved_results import list_layouts
from poise.core.errors import PoiseError
from poise.formats.annotated import AnnotationOptions
from poise.formats.frame_output import FrameOutput, FrameSink, StandardOutput
from poise.formats.provenance import is_poise_output
from poise.formats.registry import FORMATS, Format, FrameLayout, get_format
from poise.formats.staged_output import StagedOutputs
from poise.media.addresses import get_public_name
from poise.media.inputs import Input

STANDARD_OUTPUT = "-"
_NAME_FIELD = "{name}"
_DIRECTORY_SUFFIXES = (".jpg", ".mp4")


@dataclass
class Routes:
    """Each input's outputs. Inputs that go to one file share its `FrameOutput`."""

    sinks: dict[Input, list[FrameSink]]
    shared: set[FrameOutput] = field(default_factory=set)  # they stand for the whole run, not for one source


def route_outputs(
    inputs: Sequence[Input],
    patterns: Sequence[str],
    outputs: StagedOutputs,
    annotation: AnnotationOptions,
    has_3d: bool,
) -> Routes:
    """Expand the `--out` `patterns` for `inputs`, and register each file in `outputs`."""
    routes = Routes({item: [] for item in inputs})
    for item in inputs:
        outputs.protect_input(item.source)
    if STANDARD_OUTPUT in patterns:
        stream = StandardOutput()
        routes.sinks = {item: [stream] for item in inputs}
    first_users: dict[Path, tuple[FrameOutput, Input]] = {}
    for pattern in patterns:
        is_used = pattern == STANDARD_OUTPUT
        for template in _expand_pattern(pattern):
            output_format = get_format(Path(template))
            for item in (item for item in inputs if _accepts(output_format, item)):
                if output_format.requires_3d and not has_3d and item.kind != "results":
                    raise PoiseError(f"{pattern} holds 3D: add --3d")
                is_used, path = True, Path(template.replace(_NAME_FIELD, item.name))
                output = FrameOutput(path, outputs.overwrite, annotation)
                output, first_item = first_users.setdefault(output.target, (output, item))
                if first_item is not item and not all(_merges(output_format, i) for i in (first_item, item)):
                    example = path.with_name(_NAME_FIELD + path.suffix)
                    raise PoiseError(
                        f'{path} cannot hold all these sources; write one each with --out "{example}"'
                    )
                if first_item is not item or _NAME_FIELD not in template:
                    routes.shared.add(output)
                if output not in routes.sinks[item]:
                    routes.sinks[item].append(output)
        if inputs and not is_used:
            raise PoiseError(_describe_mismatch(pattern, inputs[0]))
    for output, _ in first_users.values():
        outputs.register(output)
    return routes


def check_layouts(routes: Routes, pipeline: Pipeline) -> None:
    """Raise `PoiseError` if an output could not hold the frames of one of its inputs."""
    first_layouts: dict[FrameSink, FrameLayout] = {}
    for item, sinks in routes.sinks.items():
        constrained = [sink for sink in sinks if not sink.format.is_unconstrained]
        for layout in _predict_layouts(item, pipeline) if constrained else ():
            for sink in constrained:
                try:
                    sink.format.check_layout(layout, first_layouts.setdefault(sink, layout))
                except PoiseError as error:
                    raise PoiseError(f"{sink.path}: {error}") from None


def build_output_filter(sources: Sequence[str], patterns: Sequence[str]) -> Callable[[Path], bool]:
    """Return a predicate for the images and videos that this same command wrote among its `sources`."""
    roots = [_get_search_root(source) for source in sources]
    rules = []
    for template in (template for pattern in patterns for template in _expand_pattern(pattern)):
        path = Path(template).resolve()
        stem = re.escape(str(path.with_suffix(""))).replace(re.escape(_NAME_FIELD), ".+")
        regex = re.compile(rf"{stem}(\.partial\d*)?(\.tmp-\w+)?{re.escape(path.suffix)}", re.DOTALL)
        if get_format(path).is_annotated:
            rules += [(root, regex) for root in roots if path.is_relative_to(root)]

    def is_earlier_output(path: Path) -> bool:
        resolved = path.resolve() if rules else path
        matches = any(
            resolved.is_relative_to(root) and regex.fullmatch(str(resolved)) for root, regex in rules
        )
        return matches and is_poise_output(path)

    return is_earlier_output


def _get_search_root(source: str) -> Path:
    """Return the directory that a source names, or the part of a glob before its first wildcard."""
    if not os.path.lexists(source):
        source = os.path.expanduser(re.sub(r"[^/\\]*[*?\[].*", "", source, flags=re.DOTALL))  # noqa: PTH111
    return Path(os.path.realpath(source))


def _expand_pattern(pattern: str) -> list[str]:
    """Return the path templates of one `--out`. A directory stands for an annotated copy of each source."""
    if pattern == STANDARD_OUTPUT:
        return []
    path = Path(pattern).expanduser()
    suffix = path.suffix.lower()
    if pattern.endswith(("/", os.sep)) or (suffix not in FORMATS and path.is_dir()):
        return [str(path / f"{_NAME_FIELD}{suffix}") for suffix in _DIRECTORY_SUFFIXES]
    if suffix not in FORMATS:
        raise PoiseError(
            f"{pattern}: end an output with one of {' '.join(FORMATS)}, or with / for a directory"
        )
    return [str(path)]


def _accepts(output_format: Format, item: Input) -> bool:
    if item.kind == "results":
        return not output_format.is_annotated
    return output_format.holds_video if item.kind == "video" else output_format.holds_images


def _merges(output_format: Format, item: Input) -> bool:
    return output_format.merges_videos if item.kind == "video" else output_format.merges_images


def _describe_mismatch(pattern: str, item: Input) -> str:
    choices = " ".join(suffix for suffix, output_format in FORMATS.items() if _accepts(output_format, item))
    kind = {"video": "video", "results": "saved results"}.get(item.kind, "still images")
    hint = ", or read numbered images as a video with --fps" if kind == "still images" else ""
    return f"{pattern} cannot be made from {kind}; choose from {choices}{hint}"


def _predict_layouts(item: Input, pipeline: Pipeline) -> list[FrameLayout]:
    is_lifted = pipeline.lift is not None
    if item.kind != "results":
        name = get_public_name(item.source)
        return [FrameLayout(name, item.kind == "video", is_lifted, pipeline.model.skeleton)]
    return [layout._replace(has_3d=layout.has_3d or is_lifted) for layout in list_layouts(Path(item.source))]
