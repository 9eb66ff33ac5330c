"""`poise occupancy --mqtt`, against a real Mosquitto broker on loopback."""

import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from jinja2 import Template
from paho.mqtt import publish

from bodies import get_sitting_pose, make_frames, write_frames
from loopback_services import BROKER_PASSWORD, Broker, TcpProxy, find_free_port, format_broker_url, wait_until
from poise import PoiseError
from poise.analysis.occupancy import broker as broker_module
from poise.analysis.occupancy.broker import parse_broker_url
from poise.analysis.occupancy.discovery import Installation, slugify
from poise.analysis.occupancy.mqtt import RoomPublisher
from poise.analysis.occupancy.room import Room, Zone

STATUS_TOPIC, STATE_TOPIC = "poise/lab/status", "poise/lab/state"
TRIANGLE = ((0, 0), (1, 0), (0, 1))
LAB = Room("lab")


@pytest.fixture
def broker(tmp_path):
    write_frames(tmp_path / "seated.jsonl", make_frames(get_sitting_pose, 5, fps=10))
    with closing(Broker(tmp_path)) as started:
        yield started


def open_publisher(url, room=LAB, installation_id="a", **options):
    installation = Installation(installation_id, [room.name])
    return closing(RoomPublisher(parse_broker_url(url), room, 30, installation, **options))


def list_devices(broker):
    configs = (payload for topic, payload in broker.read_retained().items() if topic.endswith("/config"))
    return {json.loads(payload)["device"]["name"] for payload in configs}


def test_rows_and_discovery_arrive(broker, run_cli, monkeypatch):
    Path("room.toml").write_text("name = 'Lab'\n[zones]\n'a/#+ é' = [[0, 0], [0.1, 0], [0, 0.1]]", "utf-8")
    monkeypatch.setenv("POISE_MQTT_PASSWORD", BROKER_PASSWORD)
    with broker.subscribe() as messages:
        options = "--room", "room.toml", "--window", 2, "--mqtt", f"me@127.0.0.1:{broker.port}"
        assert run_cli("occupancy", "seated.jsonl", *options)[0] == 0
        wait_until(lambda: (STATUS_TOPIC, "offline") in messages)
    states = [json.loads(payload) for topic, payload in messages if topic == STATE_TOPIC]
    assert [(s["time"], s["people"], s["met"]) for s in states] == [(time, 1, 1) for time in (0, 2, 4)]
    assert (STATUS_TOPIC, "online") in messages

    retained = broker.read_retained()
    configs = {topic: json.loads(payload) for topic, payload in retained.items() if topic.endswith("/config")}
    assert (
        len({config["unique_id"] for config in configs.values()}) == 16
        and retained[STATUS_TOPIC] == "offline"
    )
    values = {}
    for topic, config in configs.items():
        assert re.fullmatch(r"homeassistant/(binary_)?sensor/[\w-]+/\w+/config", topic, re.ASCII)
        state = json.loads(dict(messages)[config["state_topic"]])
        values[config["device"]["name"], config["name"]] = Template(config["value_template"]).render(
            value_json=state
        )
    assert all(values.values())
    assert [values["Lab", name] for name in ("Count", "Occupied")] == ["1", "ON"]
    assert [values["Lab: a/#+ é", name] for name in ("Count", "Occupied", "Metabolic rate")] == [
        "0",
        "OFF",
        "None",
    ]


def test_connection_errors_are_one_line_without_the_password(broker, run_cli):
    def get_error(url):
        status, out, err = run_cli("occupancy", "seated.jsonl", "--mqtt", url, "-o", "o.csv")
        assert status == 1 and "wrong" not in out + err and not Path("o.csv").exists()
        return err

    assert "not authorized" in get_error(f"mqtt://me:wrong@127.0.0.1:{broker.port}")
    assert "%2F" in get_error(f"mqtt://me:wrong/x@127.0.0.1:{broker.port}")
    broker.close()
    assert "connection refused" in get_error(f"mqtt://me:wrong@127.0.0.1:{broker.port}")


def test_a_password_for_another_computer_needs_tls(monkeypatch):
    assert [broker_module._is_loopback(host) for host in ("::1", "localhost", "broker")] == [
        True,
        True,
        False,
    ]
    monkeypatch.setattr(broker_module, "_is_loopback", lambda host: False)
    monkeypatch.setenv("POISE_MQTT_PASSWORD", "secret")
    for url in ("mqtt://me:secret@127.0.0.1", "mqtt://me@127.0.0.1", "me@127.0.0.1:1883"):
        with pytest.raises(PoiseError, match="unencrypted") as error:
            parse_broker_url(url)
        assert "secret" not in str(error.value)
        assert str(parse_broker_url(url, allow_plaintext_password=True)) == "mqtt://127.0.0.1:1883"
    assert str(parse_broker_url("me@127.0.0.1")) == "mqtts://127.0.0.1:8883"
    assert str(parse_broker_url("127.0.0.1")) == "mqtt://127.0.0.1:1883"


def test_tls_verifies_the_certificate(tmp_path, monkeypatch):
    certificate, key, port = tmp_path / "broker.crt", tmp_path / "broker.key", find_free_port()
    options = "-x509 -newkey ed25519 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", "req", *options.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    with closing(
        Broker(tmp_path, f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n")
    ) as broker:
        with pytest.raises(PoiseError, match="certificate"):
            open_publisher(format_broker_url(port, "mqtts"), wait_for_broker=True)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with open_publisher(format_broker_url(port, "mqtts")):
            wait_until(lambda: broker.read_retained().get(STATUS_TOPIC) == "online")


@pytest.mark.parametrize("is_down_at_start", [False, True])
def test_a_restarted_broker_gets_discovery_and_only_new_rows(broker, is_down_at_start):
    if is_down_at_start:
        broker.close()
    with open_publisher(broker.url, wait_for_broker=is_down_at_start) as publisher:
        broker.close()
        publisher.publish_states([{"people": 1}])
        broker.start()
        with broker.subscribe() as messages:
            wait_until(lambda: (STATUS_TOPIC, "online") in messages)
            publisher.publish_states([{"people": 2}])
            wait_until(lambda: STATE_TOPIC in dict(messages))
    assert [payload for topic, payload in messages if topic == STATE_TOPIC] == ['{"people": 2}']
    assert "homeassistant/sensor/poise__lab/people/config" in dict(messages)


def test_the_will_of_a_half_open_connection_does_not_leave_the_room_offline(broker):
    with (
        closing(TcpProxy(broker.port)) as proxy,
        broker.subscribe() as messages,
        open_publisher(format_broker_url(proxy.port)) as publisher,
    ):
        wait_until(lambda: (STATUS_TOPIC, "online") in messages)
        proxy.close_sockets(proxy.client_sockets)
        wait_until(lambda: messages.count((STATUS_TOPIC, "online")) >= 2)
        proxy.close_sockets(proxy.server_sockets[:1])  # what the broker's keepalive timeout does
        publisher.publish_states([{"people": 1}])
        wait_until(lambda: STATE_TOPIC in dict(messages))
        assert broker.read_retained()[STATUS_TOPIC] == "online"
        # The will of a connection under another client ID, as after a change of host name.
        login = {"username": "me", "password": BROKER_PASSWORD}
        publish.single(STATUS_TOPIC, "offline", 1, True, "127.0.0.1", broker.port, auth=login)
        wait_until(lambda: broker.read_retained()[STATUS_TOPIC] == "online")


def test_renamed_zones_and_rooms_leave_no_devices(broker):
    def announce(name, zone_name, installation_id):
        with open_publisher(broker.url, Room(name, zones=(Zone(zone_name, TRIANGLE),)), installation_id):
            wait_until(lambda: f"{name}: {zone_name}" in list_devices(broker))

    announce("hall", "door", "other")
    announce("lab", "old", "a")
    announce("lab", "new", "b")
    assert list_devices(broker) == {"hall", "hall: door", "lab", "lab: new"}
    announce("studio", "new", "b")
    assert list_devices(broker) == {"hall", "hall: door", "studio", "studio: new"}


def test_different_names_get_different_topics():
    names = ["a b", "a_b", "a/b", "a+b", "#", "+", "教室", "舞台", "x" * 50, "x" * 51]
    assert len(set(map(slugify, names))) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_-]+", slugify(name)) for name in names)
