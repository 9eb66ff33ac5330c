"""Options for drawing poses."""

from dataclasses import dataclass
from numbers import Integral

from poise.core.errors import PoiseError

DRAW_MIN_SCORE = 0.5  # a keypoint below this is more often wrong or out of view than correct
_MAX_THICKNESS = 1000

Color = tuple[int, int, int]


@dataclass(frozen=True)
class DrawStyle:
    """What to draw, and how.

    Attributes:
        min_score: Keypoints with a lower score are not drawn.
        boxes: Whether to draw bounding boxes.
        ids: Whether to draw track IDs, where there are any.
        thickness: Line width in pixels. By default it scales with each person's size.
        color: One RGB color for all limbs and boxes. By default left limbs are orange and right limbs blue.
        background: True keeps the image. False replaces it with black, and an RGB color with that color.
        blur_faces: Whether to blur the head of each person.
    """

    min_score: float = DRAW_MIN_SCORE
    boxes: bool = False
    ids: bool = True
    thickness: int | None = None
    color: Color | None = None
    background: bool | Color = True
    blur_faces: bool = False

    def __post_init__(self) -> None:
        if self.thickness is not None and not _is_integer_within(self.thickness, 1, _MAX_THICKNESS):
            raise PoiseError(
                f"thickness must be an integer from 1 to {_MAX_THICKNESS}, got {self.thickness!r}"
            )
        if self.color is not None:
            object.__setattr__(self, "color", _check_color("color", self.color))
        if not isinstance(self.background, bool):
            object.__setattr__(self, "background", _check_color("background", self.background))


def _is_integer_within(value: object, low: int, high: int) -> bool:
    return isinstance(value, Integral) and low <= int(value) <= high


def _check_color(name: str, color: Color) -> tuple[int, ...]:
    if (
        not hasattr(color, "__len__")
        or len(color) != 3
        or not all(_is_integer_within(c, 0, 255) for c in color)
    ):
        raise PoiseError(f"{name} must be (red, green, blue), integers from 0 to 255, got {color!r}")
    return tuple(map(int, color))


DEFAULT_DRAW_STYLE = DrawStyle()
