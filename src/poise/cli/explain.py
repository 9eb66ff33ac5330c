"""`poise explain`."""

from dataclasses import replace
from pathlib import Path

from poise.batch.options import Overwrite
from poise.core.errors import PoiseError

_PANEL_SIDE = 800


def explain(
    image: Path,
    /,
    *,
    out: Path,
    model: Path = Path("default"),
    finder: str | None = None,
    joint: list[str] | None = None,
    min_score: float | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw an image three times: with its poses, with Grad-CAM++, and with the keypoint heatmaps.

    Parameters
    ----------
    image
        The input image.
    out
        The image file to write, such as why.png.
    model
        A run directory, a weights file, or the bundled `default` or `finder`. An ONNX file has no gradients.
    finder
        The person detector of a top-down model: a one-stage model or a detector, by name or file.
    joint
        Explain only the keypoints whose names contain this, such as wrist. May be given several times.
    min_score
        Explain only the people above this score. By default as in `poise predict`.
    """
    import cv2
    import numpy as np

    from poise.draw.heatmaps import join_panels, overlay_heatmap, rasterize_heatmaps
    from poise.formats.staged_output import stage_output
    from poise.inference.model import MIN_SCORE, check_min_score
    from poise.media.image_buffer import RgbBuffer
    from poise.media.images import WRITABLE_SUFFIXES, write_image
    from poise.training.explanation import explain_image

    if out.suffix.lower() not in WRITABLE_SUFFIXES:
        raise PoiseError(f"--out must be an image file, such as why.png, got {out}")
    if model.suffix.lower() == ".onnx":
        raise PoiseError(f"{model} has no gradients: give the run that it was exported from")
    buffer, min_score = RgbBuffer(image), check_min_score(MIN_SCORE if min_score is None else min_score)
    scale = _PANEL_SIDE / max(buffer.size)
    size = max(1, round(buffer.size[0] * scale)), max(1, round(buffer.size[1] * scale))
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = np.asarray(cv2.resize(buffer.to_rgb(), size, interpolation=interpolation), np.uint8)

    with stage_output(out, overwrite=overwrite, inputs=[image]) as working_path:
        explanation = explain_image(model, buffer, finder, joint or [""], min_score)
        poses = explanation.poses
        panels = {
            "poses": replace(poses, keypoints=poses.keypoints * scale, boxes=poses.boxes * scale).draw(
                resized
            )
        }
        for title, heatmaps in {
            "Grad-CAM++": explanation.attention,
            "keypoint heatmaps": explanation.heatmaps,
        }.items():
            if heatmaps is not None:
                panels[title] = overlay_heatmap(resized, rasterize_heatmaps(heatmaps, size, scale))
        write_image(working_path, join_panels(panels))
    suffix = "; this network has no heatmaps" * (explanation.heatmaps is None)
    print(f"{out}: {len(poses)} {'person' if len(poses) == 1 else 'people'}{suffix}")
