"""MQTT topics, and the retained messages by which Home Assistant discovers a room's sensors."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from poise.analysis.occupancy.room import Room
from poise.analysis.occupancy.table import Sensor, list_sensors

CONFIG_TOPIC_FILTER = "homeassistant/+/+/+/config"
_COUNT_SENSOR = Sensor("count", "Count")
_OCCUPIED_TEMPLATE = "{{ 'None' if value_json.occupied is none else 'ON' if value_json.occupied else 'OFF' }}"


@dataclass(frozen=True)
class Installation:
    """One configured poise process. The devices that it announced under other names are obsolete."""

    id: str  # the same after a restart
    room_names: Collection[str]


def compute_digest(text: str, length: int) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def slugify(name: str) -> str:
    """Reduce `name` to one topic level. If more than its case changes, a digest keeps it distinct."""
    slug = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40]
    return slug if slug == name.lower() else f"{slug}-{compute_digest(name, 6)}".lstrip("-")


def get_status_topic(room_name: str) -> str:
    """Return the topic that holds `online` or `offline`."""
    return f"poise/{slugify(room_name)}/status"


def list_base_topics(room: Room) -> list[str]:
    """Return the topic prefix of the room, then of each zone."""
    room_topic = f"poise/{slugify(room.name)}"
    return [room_topic, *(f"{room_topic}/{slugify(zone.name)}" for zone in room.zones)]


def build_discovery_messages(room: Room, expiry_s: float, installation: Installation) -> dict[str, str]:
    """Return payloads by topic. The room and each zone are one device."""
    messages = {}
    for region, base_topic in zip(room.regions, list_base_topics(room), strict=True):
        node_id = base_topic.replace("/", "__")
        entities: dict[tuple[str, str], dict[str, Any]] = {
            ("sensor", sensor.key): {
                "name": sensor.name,
                "value_template": f"{{{{ value_json.{sensor.key} }}}}",
                "state_class": "measurement",
                "unit_of_measurement": sensor.unit,
                "device_class": sensor.device_class,
            }
            for sensor in (*list_sensors(room), _COUNT_SENSOR)
        }
        entities["binary_sensor", "occupied"] = {
            "name": "Occupied",
            "value_template": _OCCUPIED_TEMPLATE,
            "device_class": "occupancy",
        }
        for (component, key), entity in entities.items():
            config = {name: value for name, value in entity.items() if value is not None} | {
                "unique_id": f"{node_id}__{key}",
                "state_topic": f"{base_topic}/state",
                "availability_topic": get_status_topic(room.name),
                "expire_after": round(expiry_s),
                "device": {
                    "identifiers": [node_id],
                    "name": room.name if region is room else f"{room.name}: {region.name}",
                    "manufacturer": "poise",
                    "serial_number": installation.id,
                },
            }
            messages[f"homeassistant/{component}/{node_id}/{key}/config"] = json.dumps(config)
    return messages


def is_obsolete_config(payload: bytes, room: Room, installation: Installation) -> bool:
    """Return whether a config that `room` does not announce was left by it, or by a room since renamed."""
    try:
        config = json.loads(payload)
        status_topic, device = config["availability_topic"], config["device"]
        is_ours, installation_id = device["manufacturer"] == "poise", device.get("serial_number")
    except ValueError, LookupError, TypeError:  # another program's config
        return False
    is_configured = status_topic in map(get_status_topic, installation.room_names)
    is_renamed = installation_id == installation.id and not is_configured
    return is_ours and (status_topic == get_status_topic(room.name) or is_renamed)
