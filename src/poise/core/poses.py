"""The poses of all people in one image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from poise.core.body import BODY
from poise.core.draw_style import DRAW_MIN_SCORE, Color, DrawStyle
from poise.core.errors import PoiseError, format_error
from poise.core.geometry import Floats
from poise.core.skeleton import COCO, FOOT_NAMES, Skeleton

VISIBLE_SCORE = 0.3  # a keypoint below this keeps its position, but analyses ignore it
_COLUMNS = ("keypoints", "keypoint_scores", "boxes", "scores", "ids", "keypoints_3d", "root", "feet_3d")


@dataclass(frozen=True, eq=False)
class Poses:
    """N people with K keypoints each, in pixels of the upright source. N may be 0.

    Indexing with an integer, slice, mask or index array gives another `Poses`.

    Example:
        >>> poses[poses.scores > 0.6].get_keypoints("left_wrist")  # doctest: +SKIP
    """

    keypoints: Floats  # (N, K, 2) x and y
    keypoint_scores: Floats  # (N, K) from 0 to 1
    boxes: Floats  # (N, 4) left, top, right and bottom of the whole visible body
    scores: Floats  # (N,) from 0 to 1
    ids: NDArray[np.int64] | None = None  # (N,) track IDs, in video
    skeleton: Skeleton = COCO
    keypoints_3d: Floats | None = None  # (N, 17, 3) meters from the pelvis, in camera axes, if lifted
    root: Floats | None = None  # (N, 3) the pelvis in meters from the camera, if lifted
    feet_3d: Floats | None = None  # (N, 6, 3) big toe, small toe and heel, left first; as `keypoints_3d`

    def __post_init__(self) -> None:
        for name, shape in _get_column_shapes(len(self.scores), len(self.skeleton)):
            if (column := getattr(self, name)) is not None and column.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {column.shape}")

    @classmethod
    def empty(cls, skeleton: Skeleton = COCO) -> Poses:
        """Return poses with N = 0."""
        points = np.zeros((0, len(skeleton), 4), np.float32)
        return cls(points[..., :2], points[..., 0], points[:, 0], points[:, 0, 0], skeleton=skeleton)

    @classmethod
    def join[Group: Poses](cls, groups: Sequence[Group]) -> Group:
        """Concatenate one or more `groups` that have the same skeleton and fields."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(group, name) for group in groups])
            for name in groups[0]._get_columns()
        }
        return replace(groups[0], **columns)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Self:
        rows = np.arange(len(self.scores))[index].reshape(-1)
        selected = object.__new__(type(self))  # its shapes need no check, which tracking would pay for often
        vars(selected).update(
            vars(self), **{name: c.take(rows, 0) for name, c in self._get_columns().items()}
        )
        return selected

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Poses(people={len(self)}, keypoints={len(self.skeleton)})"

    def get_keypoints(self, *names: str | Sequence[str]) -> Floats:
        """Select keypoints by name.

        Args:
            names: Entries of `skeleton.names`, as separate arguments or as one list.

        Returns:
            (N, 2) for a single name; (N, n, 2) for several names or a list.

        Example:
            >>> poses.get_keypoints("left_wrist", "right_wrist").shape  # doctest: +SKIP
            (3, 2, 2)
        """
        flat_names = [name for entry in names for name in np.ravel(entry).tolist()]
        for name in flat_names:
            if name not in self.skeleton.names:
                hint = "; foot keypoints need feet=True" if name in FOOT_NAMES else ""
                raise PoiseError(
                    f"unknown keypoint name {name!r}; expected one of {', '.join(self.skeleton.names)}{hint}"
                )
        points = self.keypoints[:, [self.skeleton.names.index(name) for name in flat_names]]
        return points[:, 0] if len(names) == 1 and isinstance(names[0], str) else points

    def select_skeleton(self, skeleton: Skeleton) -> Self:
        """Return the poses with only the keypoints of `skeleton`, which must be the first of their own."""
        count = len(skeleton)
        if count == len(self.skeleton):
            return self
        keypoints, scores = self.keypoints[:, :count].copy(), self.keypoint_scores[:, :count].copy()
        return replace(self, keypoints=keypoints, keypoint_scores=scores, skeleton=skeleton)

    def draw(
        self,
        image: Any,
        min_score: float = DRAW_MIN_SCORE,
        *,
        boxes: bool = False,
        ids: bool = True,
        thickness: int | None = None,
        color: Color | None = None,
        background: bool | Color = True,
        blur_faces: bool = False,
        color_order: Literal["rgb", "bgr"] = "rgb",
    ) -> Any:
        """Draw the skeletons on an upright copy of `image`.

        Args:
            image: Anything that a model accepts.
            min_score: Keypoints with a lower score are not drawn.
            boxes: Whether to draw bounding boxes.
            ids: Whether to draw track IDs, where there are any.
            thickness: Line width in pixels. By default it scales with each person's size.
            color: One RGB color for everything. By default left limbs are orange and right limbs blue.
            background: True keeps the image. False replaces it with black, an RGB color with that color.
            blur_faces: Whether to blur each person's head.
            color_order: The channel order of an array `image`, and of the result.

        Returns:
            An (H, W, 3) array if `image` is an array, otherwise a PIL image.

        Example:
            >>> poses.draw("team.jpg", boxes=True, blur_faces=True).save("out.jpg")  # doctest: +SKIP
        """
        from poise.draw.skeletons import annotate_image

        style = DrawStyle(min_score, boxes, ids, thickness, color, background, blur_faces)
        return annotate_image(image, self, style, color_order)

    def to_dict(self) -> dict[str, Any]:
        """Return every field as nested lists or None, ready for `json.dumps`. `from_dict` is the inverse."""
        columns = dict.fromkeys(_COLUMNS) | {name: c.tolist() for name, c in self._get_columns().items()}
        return columns | {"skeleton": {key: np.array(v).tolist() for key, v in asdict(self.skeleton).items()}}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Poses:
        """Rebuild poses from the result of `to_dict`. Optional fields may be absent.

        Example:
            >>> Poses.from_dict(json.loads(json.dumps(poses.to_dict())))  # doctest: +SKIP
        """
        if not isinstance(fields, Mapping):
            raise PoiseError(f"fields must be a dict from Poses.to_dict, got {type(fields).__name__}")
        if missing := [name for name in _COLUMNS[:4] if fields.get(name) is None]:
            raise PoiseError(f"fields must contain {', '.join(missing)}; got the keys {list(fields)}")
        columns: dict[str, Any] = {}
        name = "skeleton"
        try:
            skeleton = Skeleton.from_json(fields[name]) if fields.get(name) else COCO
            for name, empty_shape in _get_column_shapes(0, len(skeleton)):
                if fields.get(name) is not None:
                    column = np.array(fields[name], np.int64 if name == "ids" else np.float32, ndmin=1)
                    if not np.isfinite(column).all():
                        raise ValueError("values must be finite numbers")
                    columns[name] = column if column.size else column.reshape(empty_shape)
            name = "shape"
            return cls(**columns, skeleton=skeleton)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise PoiseError(f"invalid {name} in fields: {format_error(error)}") from error

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame` with one row per person.

        The columns are `id`, `score`, `left`, `top`, `right`, `bottom`, then `NAME_x`, `NAME_y` and
        `NAME_score` for each keypoint. Lifted poses add `NAME_x_3d` to `NAME_z_3d` for each 3D joint, and
        `root_x` to `root_z`; with foot keypoints, the 3D feet follow.
        """
        pandas = _import_optional("pandas")
        columns = {"id": pandas.array([None] * len(self) if self.ids is None else self.ids, dtype="Int64")}
        columns["score"] = self.scores
        columns |= zip(("left", "top", "right", "bottom"), self.boxes.T, strict=True)
        for index, name in enumerate(self.skeleton.names):
            columns[f"{name}_x"], columns[f"{name}_y"] = self.keypoints[:, index].T
            columns[f"{name}_score"] = self.keypoint_scores[:, index]
        if self.keypoints_3d is not None:
            names = [f"{name}_{axis}_3d" for name in BODY.names for axis in "xyz"]
            columns |= zip(names, self.keypoints_3d.reshape(-1, len(names)).T, strict=True)
        if self.root is not None:
            columns |= zip(("root_x", "root_y", "root_z"), self.root.T, strict=True)
        if self.feet_3d is not None and self.skeleton.has_feet:
            names = [f"{name}_{axis}_3d" for name in FOOT_NAMES for axis in "xyz"]
            columns |= zip(names, self.feet_3d.reshape(-1, len(names)).T, strict=True)
        return pandas.DataFrame(columns)

    def to_supervision_keypoints(self) -> Any:
        """Return a `supervision.KeyPoints` with class ID 0. `visible` marks what `draw` would show."""
        return _import_optional("supervision").KeyPoints(
            xy=self.keypoints.astype(np.float32),
            keypoint_confidence=self.keypoint_scores.astype(np.float32),
            detection_confidence=self.scores.astype(np.float32),
            visible=self.keypoint_scores >= DRAW_MIN_SCORE,
            class_id=np.zeros(len(self), int),
        )

    def to_supervision_detections(self) -> Any:
        """Return a `supervision.Detections` with the boxes, scores and track IDs. The class ID is 0."""
        return _import_optional("supervision").Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=np.zeros(len(self), int),
            tracker_id=None if self.ids is None else self.ids.copy(),
        )

    def _get_columns(self) -> dict[str, Any]:
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}


# Static types for results whose optional fields are known to be set. At run time each is `Poses`.
if TYPE_CHECKING:

    class TrackedPoses(Poses):
        ids: NDArray[np.int64]

    class LiftedPoses(TrackedPoses):
        keypoints_3d: Floats
        root: Floats

else:
    TrackedPoses = LiftedPoses = Poses


@lru_cache(256)
def _get_column_shapes(count: int, keypoint_count: int) -> list[tuple[str, tuple[int, ...]]]:
    shapes_2d = (count, keypoint_count, 2), (count, keypoint_count), (count, 4), (count,), (count,)
    shapes_3d = (count, len(BODY), 3), (count, 3), (count, len(FOOT_NAMES), 3)
    return list(zip(_COLUMNS, shapes_2d + shapes_3d, strict=True))


def _import_optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise PoiseError(f"this conversion needs {package}: pip install {package}") from error
