"""`poise models`."""

from pathlib import Path

from poise.runtime.registry import MODELS, TRAINABLE


def models(*, models_dir: Path | None = None) -> None:
    """List the models that are ready to run and the networks that can be trained.

    Parameters
    ----------
    models_dir
        The directory of downloaded models, in place of the cache.
    """
    from poise.runtime.download import get_stored_path

    rows = [("name", "task", "size", "license", "on disk", "score")]
    for name, spec in MODELS.items():
        if isinstance(spec.source, Path):
            megabytes, status, origin = spec.source.stat().st_size / 1e6, "bundled", "measured by us"
        else:
            status = "yes" if get_stored_path(name, models_dir).is_file() else "no"
            megabytes, origin = spec.source.megabytes, "published"
        score = f"{spec.score} ({origin})" if spec.score else "-"
        rows.append((name, spec.task, f"{megabytes:.0f} MB", spec.license, status, score))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print("Ready to run, with --model NAME; detectors with --finder NAME:")
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip())
    print("\nTo train, with `poise train NAME`:")
    for name, description in TRAINABLE.items():
        print(f"  {name:<16}{description}")
