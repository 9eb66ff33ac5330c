"""From a model's name to its file: bundled, cached, or downloaded and verified."""

import hashlib
import logging
import os
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from poise.core.errors import PoiseError, format_error
from poise.media.addresses import redact_url
from poise.media.files import atomic_write
from poise.runtime.cache import get_cache_directory
from poise.runtime.registry import MODELS, TRAINABLE, Archive

_REPOSITORY = "Tau-J/RTMPose/resolve/main"
_OPEN_MMLAB = "https://download.openmmlab.com/mmpose/v1/projects"
READ_TIMEOUT_S = 4
_log = logging.getLogger("poise")


def get_stored_path(name: str, directory: Path | None = None) -> Path:
    """Return where the registry's model `name` is, or will be once it is downloaded."""
    if isinstance(source := MODELS[name].source, Path):
        return source
    return (
        Path(directory or os.environ.get("POISE_MODELS") or get_cache_directory("models")).expanduser()
        / f"{name}.onnx"
    )


def resolve_model_path(model: str | os.PathLike[str], directory: Path | None = None) -> Path:
    """Return the file of a model name or path. A published model is fetched into `directory` once."""
    if not isinstance(model, str) or model not in MODELS:
        if Path(model).is_file():
            return Path(model)
        hint = (
            f"train and export {model} first" if model in TRAINABLE else f"the names are {', '.join(MODELS)}"
        )
        raise PoiseError(f"{model}: no such model or ONNX file; {hint}")
    path, archive = get_stored_path(model, directory), MODELS[model].source
    if isinstance(archive, Archive) and not path.is_file():
        try:
            _install_model(model, archive, path)
        except OSError as error:
            raise PoiseError(f"cannot store {model} in {path.parent}: {format_error(error)}") from error
    return path


def _install_model(name: str, archive: Archive, path: Path) -> None:
    """Each process works on files of its own until the last rename, so several may do this at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".poise-", dir=path.parent) as temporary_directory:
        zipped = path.with_name(PurePosixPath(archive.path).name)
        if not zipped.is_file():
            zipped = _download_archive(name, archive, Path(temporary_directory, zipped.name), path.parent)
        elif not _verify_archive(zipped, archive.sha256):
            raise PoiseError(f"{zipped}: its checksum is wrong; delete it, or download it again")
        with zipfile.ZipFile(zipped) as members, atomic_write(path) as unpacked:
            member = next(entry for entry in members.namelist() if entry.endswith("end2end.onnx"))
            with members.open(member) as source, unpacked.open("wb") as target:
                shutil.copyfileobj(source, target)


def _download_archive(name: str, archive: Archive, target: Path, directory: Path) -> Path:
    mirror = os.environ.get("HF_ENDPOINT", "").rstrip("/")
    hubs = [f"{mirror}/{_REPOSITORY}"] if mirror else [f"https://huggingface.co/{_REPOSITORY}", _OPEN_MMLAB]
    urls, problems = [f"{hub}/{archive.path}" for hub in hubs], []
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        problems.append("HF_HUB_OFFLINE is set")
    else:
        _log.warning("downloading %s, about %d MB", name, archive.megabytes)
        for url in urls:
            if (problem := _fetch_url(url, target, archive.sha256)) is None:
                return target
            problems.append(problem)
    remedy = f"try again, or put {redact_url(urls[0])} in {directory}"
    raise PoiseError(f"cannot download {name}: {problems[0]}; {remedy}")


def _fetch_url(url: str, target: Path, sha256: str | None) -> str | None:
    """Download `url` to `target`. Return the cause of a failure, or None."""
    import pooch
    import requests

    try:
        pooch.HTTPDownloader(timeout=READ_TIMEOUT_S, chunk_size=2**16)(url, str(target), None)
    except requests.HTTPError as error:
        return f"the server answered {getattr(error.response, 'status_code', 'with an error')}"
    except requests.RequestException as error:
        truncated = isinstance(error, requests.exceptions.ChunkedEncodingError) or target.stat().st_size
        return "the transfer was interrupted" if truncated else "no connection"
    return None if _verify_archive(target, sha256) else "the downloaded file has the wrong checksum"


def _verify_archive(path: Path, sha256: str | None) -> bool:
    """Check the SHA-256 or, where none is published, the CRC of each member."""
    if sha256:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, zlib.error:
        return False
