"""`poise occupancy`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from poise.batch.options import (
    DEFAULT_INPUT,
    DEFAULT_MODEL,
    DEFAULT_SCENE,
    InputOptions,
    ModelOptions,
    Overwrite,
    SceneOptions,
)


def occupancy(
    source: str,
    /,
    *,
    out: Annotated[list[str] | None, Parameter(name=["--out", "-o"])] = None,
    room: Path | None = None,
    window: float | None = None,
    people: str | None = None,
    mqtt: str | None = None,
    mqtt_plaintext_password: bool = False,
    preview: str | None = None,
    min_score: float | None = None,
    overwrite: Overwrite = False,
    input_options: InputOptions = DEFAULT_INPUT,
    model: ModelOptions = DEFAULT_MODEL,
    scene: SceneOptions = DEFAULT_SCENE,
) -> None:
    """Count a room's people, and estimate their heat, CO2 and need for outdoor air. Stores no image.

    Parameters
    ----------
    source
        A video, a camera number, an RTSP or HTTP URL, saved .jsonl results, or a building's .toml file with
        several rooms and cameras. Cameras must be fixed.
    out
        A .csv with a row for each window, or an .html report; may be repeated. A live source's .csv is
        appended to. {name} is the room's name, and {date} starts a file each day. With no output, rows
        are printed.
    room
        A TOML file with the room's use, floor area, thermal conditions, zones and masks.
    window
        Seconds that each row averages. By default 10.
    people
        A .csv for each person's activity, speed and met in each second.
    mqtt
        A broker that receives each row, with Home Assistant discovery: mqtts://USER@HOST, or mqtt:// without
        TLS. The password is in the URL or in POISE_MQTT_PASSWORD.
    mqtt_plaintext_password
        Allow the password to go to another computer without TLS.
    preview
        Only write this .png or .jpg: the first frame with the zones and masks drawn on it.
    min_score
        Count people who score at least this, from 0 to 1. By default 0.4.
    """
    from poise.analysis.occupancy.broker import parse_broker_url
    from poise.analysis.occupancy.meter import DEFAULT_WINDOW_S, check_window
    from poise.cli.occupancy_pipeline import OccupancyPipeline
    from poise.cli.occupancy_runner import OccupancyRunner, OutputSettings, resolve_building

    building, config_path = resolve_building(source, room, input_options)
    broker_url = mqtt or building.mqtt
    settings = OutputSettings(
        check_window(building.window or DEFAULT_WINDOW_S if window is None else window),
        out or building.out,
        [people] if people else [],
        parse_broker_url(broker_url, mqtt_plaintext_password) if broker_url else None,
    )
    pipeline = OccupancyPipeline.from_options(model, scene, min_score, input_options)
    with OccupancyRunner(pipeline, building, config_path, settings, overwrite=overwrite) as runner:
        if preview:
            runner.write_previews(preview)
        else:
            runner.run()
