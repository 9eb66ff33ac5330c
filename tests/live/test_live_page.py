"""`poise live`, in a real browser and over plain HTTP, all on loopback."""

import json
import re
import shutil
import signal
import socket
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

from bodies import get_sitting_pose, make_frames
from loopback_services import TcpProxy
from poise import PoiseError
from poise.analysis.occupancy.room import Room, Zone
from poise.live.server import LatestMessage, PageServer
from poise.live.view import LiveView
from poise.media.image_buffer import RgbBuffer
from support import write_clip

DISABLED_FEATURES = "gpu quic background-networking component-update sync"
FRAMES = make_frames(get_sitting_pose, 1.1)
NOISE = RgbBuffer(np.random.default_rng(0).integers(0, 255, (480, 640, 3), np.uint8))
ZONES = Zone("desks", ((0, 0.3), (1, 0.3), (1, 1), (0, 1))), Zone("door", ((0, 0), (0.2, 0), (0, 0.2)))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in DISABLED_FEATURES.split())]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    with closing(browser.new_page(viewport={"width": 390, "height": 844})) as opened:
        yield opened


@pytest.fixture
def view():
    with LiveView("camera 0", room=Room(zones=ZONES)) as started:
        for frame in FRAMES:
            started.show_frame(frame, NOISE, is_live=True)
        yield started


@contextmanager
def stream_frame(view, frame=FRAMES[-1]):
    """Show `frame` five times a second."""
    is_done = threading.Event()

    def show_frames():
        while not is_done.wait(0.2):
            view.show_frame(frame, None, is_live=True)

    (thread := threading.Thread(target=show_frames)).start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def wait_for_status(page, pattern):
    page.locator("#status").filter(has_text=re.compile(pattern)).wait_for(timeout=60_000)


def send_request(url, **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=20)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def count_colors(page, canvas_id):
    context = f"document.getElementById('{canvas_id}').getContext('2d')"
    return page.evaluate(f"new Set(new Uint32Array({context}.getImageData(0, 0, 720, 720).data.buffer)).size")


def test_the_page_shows_a_real_clip(page, spawn_cli, video_frames, tmp_path):
    name = "<img src=x onerror=alert(1)>.mp4"
    process = spawn_cli("live", write_clip(tmp_path / name, video_frames))
    url, errors, requests = process.stdout.readline().split()[-1], [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.locator("#people tr").first.wait_for()
    page.locator("#fps").filter(has_text=re.compile(r"\d+\.\d")).wait_for()
    assert page.inner_text("#source") == name and not page.locator("img").count()
    assert count_colors(page, "video") > 2000 and count_colors(page, "figures") > 20
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20) == ("", "") and process.returncode == 0
    wait_for_status(page, "^stopped")
    assert not errors and all(request.startswith(url) for request in requests)


def test_the_page_shows_watts_and_zones_and_fits_a_phone(page, view):
    with stream_frame(view):
        page.goto(view.url)
        wait_for_status(page, "^live")
        for selector, text in (("#watts", "105"), ("#zones", r"desks\s*1\s*105\s*door\s*0\s*0")):
            page.locator(selector).filter(has_text=re.compile(text)).wait_for()
    assert page.locator("#people tr").first.inner_text().split() == ["1", "sitting", "0.0", "1.0"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    with stream_frame(view, replace(FRAMES[-1], no_signal=True)):
        wait_for_status(page, "^no signal")
        assert not page.inner_text("#count").isdecimal()


def test_an_old_frame_is_never_live_even_after_a_reload(page, view):
    page.goto(view.url)
    wait_for_status(page, "no new frame")
    page.add_init_script(
        "window.statuses = new Set(); new MutationObserver(() => "
        "statuses.add(document.getElementById('status')?.textContent))"
        ".observe(document, {childList: true, subtree: true})"
    )
    page.reload()
    wait_for_status(page, "no new frame")
    assert "live" not in page.evaluate("[...statuses]") and not page.inner_text("#count").isdecimal()


def test_a_hung_server_is_stale_within_three_seconds_and_a_cut_connection_recovers(page, view):
    with closing(TcpProxy(view.server_address[1])) as proxy, stream_frame(view):
        page.clock.install()
        page.goto(f"http://127.0.0.1:{proxy.port}/{view.key}/")
        wait_for_status(page, "^live")
        proxy.is_forwarding.clear()
        page.clock.run_for(2500)  # the page's own clock, so that the check does not depend on the load
        assert page.inner_text("#status").startswith("stale") and not page.inner_text("#watts").isdecimal()
        proxy.close_sockets([*proxy.client_sockets, *proxy.server_sockets])
        proxy.is_forwarding.set()
        wait_for_status(page, "^live")


@pytest.mark.parametrize(("error", "status"), [(None, "^finished"), (PoiseError("damaged"), "^failed")])
def test_the_page_tells_how_the_stream_ended(page, error, status):
    with suppress(PoiseError), LiveView("clip.mp4") as view, stream_frame(view):
        page.goto(view.url)
        wait_for_status(page, "^live")
        if error:
            raise error
    wait_for_status(page, status)


def test_a_crash_is_shown_as_a_disconnection(page, view):
    with stream_frame(view), closing(TcpProxy(view.server_address[1])) as proxy:
        page.goto(f"http://127.0.0.1:{proxy.port}/{view.key}/")
        wait_for_status(page, "^live")
    wait_for_status(page, "disconnected")


def test_another_site_cannot_read_it_even_with_the_key(browser, view):
    with PageServer({"": ("text/html", b"<p>another site")}) as other:
        page = browser.new_context(bypass_csp=True).new_page()
        page.goto(other.url.replace("127.0.0.1", "localhost"))
        attempt = "([url, mode]) => fetch(url, {mode}).then(() => 'answered', () => 'refused')"
        assert page.evaluate(attempt, [page.url, "cors"]) == "answered"
        for mode in ("cors", "no-cors"):
            assert page.evaluate(attempt, [view.url + "frame", mode]) == "refused"


def test_only_local_requests_with_the_key_are_served(view):
    assert view.server_address[0] == "127.0.0.1"
    status, body = send_request(view.url + "frame")
    assert status == 200 and json.loads(body)["people"][0]["activity"] == "sitting"
    assert send_request(view.url.replace(view.key, "wrong") + "frame")[0] == 403
    for header in (
        {"Host": "site.invalid"},
        {"Origin": "http://site.invalid"},
        {"Sec_Fetch_Site": "cross-site"},
    ):
        assert send_request(view.url + "frame", **header)[0] == 403
    assert send_request(view.url + "frame?after=x")[0] == send_request(view.url + "view.py")[0] == 404


def test_a_viewer_that_never_reads_blocks_no_one(view):
    with socket.create_connection(view.server_address) as stalled:
        stalled.sendall(100 * f"GET /{view.key}/frame HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        for frame in make_frames(get_sitting_pose, 2):
            view.show_frame(frame, None, is_live=True)
        assert json.loads(send_request(view.url + "frame?after=92")[1])["number"] == 93


def test_frames_are_encoded_on_demand_and_publishing_never_blocks():
    latest, encoded_numbers, is_encoding, may_finish = (
        LatestMessage(),
        [],
        threading.Event(),
        threading.Event(),
    )

    def encode_slowly(number):
        encoded_numbers.append(number)
        is_encoding.set()
        assert may_finish.wait(20)
        return b"%d" % number

    latest.publish(encode_slowly)
    threading.Thread(target=latest.wait_for_newer, args=(0,), daemon=True).start()
    assert is_encoding.wait(20)
    for _ in range(99):
        latest.publish(encode_slowly)
    may_finish.set()
    assert latest.wait_for_newer(1) == b"100" and encoded_numbers == [1, 100]


def test_a_port_in_use_is_one_line(view, run_cli, tmp_path):
    (tmp_path / "results.jsonl").touch()
    status, _, err = run_cli("live", "results.jsonl", "--port", view.server_address[1])
    assert status == 1 and "cannot listen on port" in err
