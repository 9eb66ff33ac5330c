"""`poise export`."""

from pathlib import Path

from poise.batch.options import Overwrite
from poise.core.errors import PoiseError
from poise.runtime.registry import MODELS

_SCORE_FORMATS = {"AP": "{} AP on {}", "MPJPE": "{} mm MPJPE on {}", "agreement": "agreement {} with {}"}


def export(
    source: str,
    /,
    *,
    out: Path,
    int8: bool = False,
    fp16: bool = False,
    symmetric: bool = False,
    data: Path | None = None,
    size: str | None = None,
    optional_feet: bool = False,
    overwrite: Overwrite = False,
) -> None:
    """Export trained weights as an ONNX file that `--model` accepts, or quantize another tool's file.

    Parameters
    ----------
    source
        A run's directory or weights file; or, to quantize, an ONNX file or a name from `poise models`.
    out
        The file to write, ending in .onnx.
    int8
        Quantize. Fails, writing nothing, if the result deviates far from float.
    fp16
        Convert to half precision, for a GPU. Checked likewise.
    symmetric
        With --int8, quantize in the form that TensorRT needs.
    data
        What to calibrate, check and score on: a run's training dataset, never test data; or, for an ONNX
        file, a video or a directory of images like those that it will get.
    size
        WIDTHxHEIGHT in multiples of 32, if not the training size: a top-down model's crop, or the area of
        a one-stage model's input.
    optional_feet
        Make a top-down model with feet give COCO's 17 keypoints unless it is loaded with --feet, as the
        bundled models do.
    """
    from poise.formats.provenance import check_overwrite
    from poise.media.files import is_same_file
    from poise.runtime.download import resolve_model_path

    precision = "int8" if int8 else "float16" if fp16 else "float32"
    is_onnx = source.lower().endswith(".onnx") or (source in MODELS and not Path(source).exists())
    if (int8 and fp16) or (symmetric and not int8):
        raise PoiseError("choose one of --int8, --int8 --symmetric and --fp16")
    if precision != "float32" and data is None:
        raise PoiseError(f"{precision} must be checked against float: pass --data")
    if is_onnx and (precision == "float32" or size):
        raise PoiseError(f"{source} is exported already; only --int8 or --fp16 can change it")
    path = resolve_model_path(source) if is_onnx else Path(source)
    if out.suffix.lower() != ".onnx" or is_same_file(out, path):
        raise PoiseError(f"{out}: the output must be a new file that ends in .onnx")
    check_overwrite(out, overwrite)
    if is_onnx and data:
        from poise.export.onnx_conversion import convert_onnx

        info = convert_onnx(path, out, precision, data, symmetric)
    else:
        from poise.export.checkpoint_export import export_checkpoint

        info = export_checkpoint(path, out, precision=precision, data=data, size=size, symmetric=symmetric)
    if optional_feet:
        from poise.export.quantization import mark_feet_optional

        mark_feet_optional(out, info)
    details = [info.family, info.precision, *[f"{info.weights / 1e6:.1f} M parameters"] * bool(info.weights)]
    details += [
        text.format(info.score[name], info.score["data"])
        for name, text in _SCORE_FORMATS.items()
        if name in info.score
    ]
    print(f"{out}: {', '.join(details)}")
