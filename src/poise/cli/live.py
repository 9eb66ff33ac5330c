"""`poise live`."""

import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from poise.batch.options import (
    DEFAULT_INPUT,
    DEFAULT_MODEL,
    DEFAULT_SCENE,
    InputOptions,
    ModelOptions,
    SceneOptions,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from poise.batch.pipeline import Pipeline
    from poise.live.view import LiveView
    from poise.media.inputs import Input

_MAX_FRAME_DELAY_S = 1.0  # a longer gap in a recording is shortened to this
_MAX_CATCH_UP_S = 0.1


def live(
    source: str,
    /,
    *,
    room: Path | None = None,
    port: int = 0,
    no_browser: bool = False,
    once: bool = False,
    min_score: float | None = None,
    input_options: InputOptions = DEFAULT_INPUT,
    model: ModelOptions = DEFAULT_MODEL,
    scene: SceneOptions = DEFAULT_SCENE,
) -> None:
    """Watch skeletons, activities, heat and 3D in the browser, on this computer only. Ctrl-C stops it.

    Parameters
    ----------
    source
        A camera number, an RTSP or HTTP URL, a video, or saved .jsonl results.
    room
        A room's TOML file, as for `poise occupancy`: its zones and masks are shown and applied.
    port
        The port to listen on at 127.0.0.1. By default a free one.
    no_browser
        Only print the page's address.
    once
        Stop at the end of a recording, instead of playing it again.
    min_score
        Show people who score at least this, from 0 to 1. By default 0.4.
    """
    import threading
    import webbrowser
    from dataclasses import replace

    from poise.analysis.occupancy.room_config import read_room
    from poise.batch.analysis_runner import build_lifting_pipeline, get_short_name, resolve_single_source
    from poise.live.view import LiveView

    item = resolve_single_source(source, input_options)
    pipeline = build_lifting_pipeline(model, scene, min_score, input_options)
    # The page shows no comfort values, so it does not need their optional library.
    settings = replace(read_room(room.expanduser(), item.name), thermal_conditions=None) if room else None
    with suppress(KeyboardInterrupt), LiveView(get_short_name(item), port, settings) as view:

        def announce_url() -> None:
            print(f"watch at {view.url}", flush=True)
            if sys.stdout.isatty() and not no_browser:  # on a thread, since some browsers block the caller
                threading.Thread(target=webbrowser.open, args=(view.url,), daemon=True).start()

        _play_source(pipeline, item, view, announce_url)
        while not once and not pipeline.is_live(item):
            _play_source(pipeline, item, view, lambda: None)


def _play_source(pipeline: Pipeline, item: Input, view: LiveView, on_first_frame: Callable[[], None]) -> None:
    """Show each frame. A recording is paced by its timestamps."""
    from poise.batch.analysis_runner import check_frame_order, get_short_name
    from poise.core.errors import PoiseError

    previous, deadline = None, 0.0
    with closing(pipeline.iterate_frames_with_buffers(item)) as frames:
        for frame, image in frames:
            check_frame_order(item, previous, frame)
            if previous is None:
                on_first_frame()
            elif not pipeline.is_live(item):
                deadline += min(frame.time - previous.time, _MAX_FRAME_DELAY_S)
                time.sleep(max(deadline - time.monotonic(), 0))
            view.show_frame(frame, image, pipeline.is_live(item))
            deadline = max(deadline, time.monotonic() - _MAX_CATCH_UP_S) if previous else time.monotonic()
            previous = frame
    if previous is None:
        raise PoiseError(f"{get_short_name(item)}: holds no frames")
    time.sleep(_MAX_CATCH_UP_S)  # the last frame's display time
