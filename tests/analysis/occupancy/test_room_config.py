import re

import pytest

from poise import PoiseError
from poise.analysis.occupancy.building_config import read_building
from poise.analysis.occupancy.room import Room, ThermalConditions, Zone
from poise.analysis.occupancy.room_config import read_room

CLEAN = """name = "Studio 2"
use = "dance floor"
floor_area = 60
temperature = 23
humidity = 45

[[zones]]
name = "stage"
polygon = [
  [0, 0], [320, 0],
  [320, 240],
]
"""
TRIANGLE = "[[0, 0], [320, 0], [320, 240]]"
STAGE = Zone("stage", ((0, 0), (320, 0), (320, 240)))
STUDIO = Room(
    "Studio 2", "dance_floor", 60, 1.2, 10, 0.3, 23, ThermalConditions(23, 45, 23, 0.1, 0.7), (STAGE,)
)
ROOM_SETTINGS = CLEAN.partition("[[")[0]


def parse_room_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "room.toml").write_bytes(text.encode(encoding))
    return read_room(tmp_path / "room.toml")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "  \r\n"),
        CLEAN.replace("floor_area = 60", "Floor-Area = '60'  # m2").replace("dance floor", "Dance Floor"),
        "[room]\n" + CLEAN.replace("temperature", "[air]\ntemperature").replace("[[zones]]", "[[zone]]"),
        f"{ROOM_SETTINGS}[zones.stage]\npoints = {TRIANGLE}",
        f"{ROOM_SETTINGS}[zones]\nstage = {TRIANGLE}",
        CLEAN.replace("[[zones]]", "[zone]"),
        f"{ROOM_SETTINGS}zones = [{{name = 'stage', polygon = {TRIANGLE}}}]",
    ],
)
def test_equivalent_spellings_give_the_same_room(tmp_path, text):
    assert parse_room_text(tmp_path, text) == STUDIO


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("23", "23,5", 4, "like 21.5"),
        ("60", "60 m2", 3, "without units"),
        ('"Studio 2"', "\u201cStudio 2\u201d", 1, "straight"),
        ("23", "74", 4, "Celsius"),
        ("23", "nan", 4, "Celsius"),
        ("60", "true", 3, "square meters"),
        ("45", "0.45", 5, "percent"),
        ("temperature", "temprature", 4, "did you mean temperature"),
        ("temperature = 23", "", 5, "also needs temperature"),
        ("humidity = 45", "Area = 4", 5, "twice"),
        ("dance floor", "kitchen", 2, "office, classroom"),
        ('name = "stage"', 'name = "stage"\ndefault_met = 1', 9, "above the first zone"),
        ('name = "stage"', "", 7, "needs a name"),
        ('"stage"', '"studio 2"', 8, "already"),
        ("[320, 240],", "", 9, "3 to 500 vertices"),
        ("[320, 240],", "[640, 0]", 9, "collinear"),
        ("[320, 240],", "[0, 240], [320, 240]", 9, "intersects itself"),
        ("\n]\n", f"\n]\n[[zones]]\nname = 'b'\nfloor_area = -1\npolygon = {TRIANGLE}", 15, "square meters"),
        ("\n]\n", "\n", 11, "invalid value"),
    ],
)
def test_an_error_gives_its_line_number(tmp_path, old, new, line, cause):
    with pytest.raises(PoiseError, match=rf"room\.toml, line {line}: .*{re.escape(cause)}"):
        parse_room_text(tmp_path, CLEAN.replace(old, new))


def test_other_encodings_and_empty_or_huge_files_are_refused(tmp_path):
    with pytest.raises(PoiseError, match="line 8: not UTF-8"):
        parse_room_text(tmp_path, CLEAN.replace("stage", "B\xfchne"), "cp1252")
    with pytest.raises(PoiseError, match="empty"):
        parse_room_text(tmp_path, "")
    with pytest.raises(PoiseError, match="too long"):
        parse_room_text(tmp_path, "#" * 200_000)


@pytest.mark.parametrize(
    "text",
    [
        f"[[masks]]\nname = 'poster'\npolygon = {TRIANGLE}",
        f"[mask]\npoints = {TRIANGLE}",
        f"[masks]\nposter = {TRIANGLE}",
        f"masks = [{TRIANGLE}]",
    ],
)
def test_masks_are_written_like_zones(tmp_path, text):
    assert parse_room_text(tmp_path, text).masks == (STAGE.polygon,)


BUILDING = f"""window = 60
out = "logs/{{name}}.csv"

[[rooms]]
name = "Office"
source = 0

[[rooms]]
name = "Hall"
floor_area = 200

[[rooms.cameras]]
source = "rtsp://admin:hunter2@127.0.0.1/1"
masks = [{TRIANGLE}]

[[rooms.cameras]]
source = "rtsp://127.0.0.1/2"

[[rooms.cameras.zones]]
name = "stage"
polygon = {TRIANGLE}
"""


def test_a_building_has_rooms_with_cameras(tmp_path):
    (tmp_path / "building.toml").write_text(BUILDING)
    building = read_building(tmp_path / "building.toml")
    office, hall = building.rooms
    assert (building.window, building.out) == (60, (str(tmp_path / "logs" / "{name}.csv"),))
    assert (office.room, office.cameras[0].source) == (Room("Office"), "0")
    assert hall.room == Room("Hall", floor_area=200, zones=(STAGE,))
    views = [(camera.view.zones, camera.view.masks) for camera in hall.cameras]
    assert views == [((), (STAGE.polygon,)), ((STAGE,), ())]


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ('"Hall"', '"office"', 8, "already named"),
        ("source = 0", "", 4, "either a source or"),
        ('"rtsp://127.0.0.1/2"', "0", 17, "listed twice"),
        ('/1"', "/1", 13, "straight"),
        ("masks", "floor_area = 5\nmasks", 14, "move it into the room"),
        ("rooms.cameras.zones", "rooms.zones", 19, "[[rooms.cameras.zones]]"),
        ("window = 60", "window = 0", 1, "from 0.1"),
        (BUILDING, CLEAN, 1, "--room"),
    ],
)
def test_a_building_error_gives_its_line_number_and_no_password(tmp_path, old, new, line, cause):
    (tmp_path / "building.toml").write_text(BUILDING.replace(old, new))
    with pytest.raises(PoiseError, match=rf"line {line}: .*{re.escape(cause)}") as error:
        read_building(tmp_path / "building.toml")
    assert "hunter2" not in str(error.value)
