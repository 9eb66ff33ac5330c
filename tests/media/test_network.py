import re
import traceback
from contextlib import closing

import numpy as np
import pytest

from poise import PoiseError
from poise.media.addresses import get_public_name, redact_url
from poise.media.inputs import find_inputs
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource
from streams import CameraServer, create_tls_context, serve_directory
from support import write_clip

IMAGES = [np.full((96, 160, 3), 2 * index, np.uint8) for index in range(100)]


def read_times(url, **options):
    return [frame.time for frame in VideoSource(url, SourceOptions(**options)).iterate_frames()]


@pytest.mark.parametrize(
    ("url", "prefix"),
    [
        ("rtsps://nvr:7441/SECRET?enableSrtp", "rtsps://nvr:7441"),
        ("rtmp://host/live/SECRET", "rtmp://host"),
        ("https://[::1]:8443/SECRET.m3u8", "https://[::1]:8443"),
        ("rtsp://admin:SE@CRET@cam.local:554/h264", "rtsp://cam.local:554"),
        ("http://cam.local/video.cgi?user=admin&pwd=SECRET", "http://cam.local"),
        ("rtsp://cam.local/user=admin&password=SECRET.sdp", "rtsp://cam.local"),
        ("rtsp://admin:SE/CRET@cam.local/h264", "rtsp://"),
        ("rtmp://host/live/SE@CRET", "rtmp://"),
        ("rtsp://admin:SECRET/h264", "rtsp://"),
    ],
)
def test_names_hold_only_the_host_and_a_digest(url, prefix):
    assert re.fullmatch(re.escape(prefix) + "/~[0-9a-f]{8}", get_public_name(url))


def test_names_are_distinct_and_survive_a_password_change():
    urls = ["rtsp://nvr/s?channel=1", "rtsp://nvr/s?channel=2", "rtsp://nvr/KEY1", "rtsp://nvr/KEY2"]
    assert len({get_public_name(url) for url in urls}) == 4
    assert [item.name for item in find_inputs(urls)] == [item.name for item in find_inputs(urls[::-1])][::-1]
    template = "rtsp://admin:{0}@nvr/user=admin_password={0}_channel={1}"
    first, changed, other = (get_public_name(template.format(*v)) for v in [("a", 1), ("b", 1), ("a", 2)])
    assert first == changed != other


def test_a_service_url_keeps_its_path():
    assert redact_url("https://user:pw@host/model.zip?token=1") == "https://host/model.zip..."


@pytest.mark.parametrize("suffix", ["mp4", "ts", "mkv", "flv", "h264"])
def test_a_recording_over_http_yields_every_frame_and_ends(tmp_path, suffix):
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    write_clip(tmp_path / f"a.{suffix}", IMAGES, container_options=options, options={"g": "10"})
    with serve_directory(tmp_path) as url:
        assert read_times(f"{url}/a.{suffix}") == pytest.approx(np.arange(100) / 25)
        assert read_times(f"{url}/a.{suffix}", start=3, end=3.1) == pytest.approx([3, 3.04, 3.08])


def test_a_file_without_a_length_is_not_replayed(tmp_path):
    write_clip(tmp_path / "a.ts", IMAGES, np.arange(100))
    with serve_directory(tmp_path, sends_length=False) as url, pytest.raises(PoiseError, match="is a file"):
        read_times(f"{url}/a.ts")


@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
def test_https_trusts_ssl_cert_file(tmp_path, monkeypatch, name):
    write_clip(tmp_path / name, IMAGES[:10])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve_directory(tmp_path, create_tls_context(tmp_path / "ca.pem")) as url:
        assert len(read_times(f"{url}/{name}")) == 10


def test_rtsps_trusts_ssl_cert_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with (
        CameraServer(IMAGES, tls_context=create_tls_context(tmp_path / "ca.pem")) as server,
        closing(VideoSource(server.get_url("rtsps")).iterate_frames()) as frames,
    ):
        assert next(frames).image.size == (160, 96)


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize(
    ("subject_name", "ca_name", "message"),
    [
        ("IP:127.0.0.1", None, "certificate rejected: self-signed"),
        ("DNS:other.invalid", "ca.pem", "certificate rejected: IP address mismatch"),
        ("IP:127.0.0.1", "ca.key", "holds no PEM certificate"),
        ("IP:127.0.0.1", "absent.pem", r"SSL_CERT_FILE .*absent\.pem"),
    ],
)
def test_certificate_errors_are_named(tmp_path, monkeypatch, scheme, subject_name, ca_name, message):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / ca_name) if ca_name else "")
    with CameraServer(IMAGES, tls_context=create_tls_context(tmp_path / "ca.pem", subject_name)) as server:
        url = server.get_url(scheme, "KEY")
        with pytest.raises(PoiseError, match=message) as error:
            VideoSource(url)
    assert not re.search("hunter2|KEY", "".join(traceback.format_exception(error.value)))
