"""Publishing a room's rows to an MQTT broker."""

import json
import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from poise.analysis.occupancy.broker import BrokerAddress
from poise.analysis.occupancy.discovery import (
    CONFIG_TOPIC_FILTER,
    Installation,
    build_discovery_messages,
    compute_digest,
    get_status_topic,
    is_obsolete_config,
    list_base_topics,
)
from poise.analysis.occupancy.room import Room
from poise.core.errors import PoiseError, format_error

if TYPE_CHECKING:
    from paho.mqtt.client import MQTTMessage
    from paho.mqtt.reasoncodes import ReasonCode

KEEPALIVE_S = 30
_RESPONSE_TIMEOUT_S = 5.0
_logger = logging.getLogger("poise")


class RoomPublisher:
    """One room's connection. It reconnects in the background, and drops rows meanwhile.

    A refused login, or a failed certificate check, is an error at the start. So is an unreachable broker,
    unless `wait_for_broker` is set.
    """

    def __init__(
        self,
        address: BrokerAddress,
        room: Room,
        expiry_s: float,
        installation: Installation,
        wait_for_broker: bool = False,
    ) -> None:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        self._address, self._room, self._installation = address, room, installation
        self._status_topic = get_status_topic(room.name)
        self._state_topics = [f"{topic}/state" for topic in list_base_topics(room)]
        self._configs = build_discovery_messages(room, expiry_s, installation)
        self._responded, self._status_lock = threading.Event(), threading.Lock()
        self._refusal, self._is_closing = "", False
        # With a stable client ID, a reconnection replaces the broker's half-open connection at once.
        client_id = f"poise{compute_digest(installation.id + self._status_topic, 18)}"
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 30)
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        client.on_message = self._handle_message
        if address.username:
            client.username_pw_set(address.username, address.password)
        if address.uses_tls:
            client.tls_set()
        self._connect(wait_for_broker)

    def publish_states(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Publish the room's state, then each zone's."""
        for topic, state in zip(self._state_topics, states, strict=True):
            self._client.publish(topic, json.dumps(state))

    def close(self) -> None:
        """Mark the room offline, after everything published so far, and disconnect."""
        with self._status_lock:
            self._is_closing = True
        with suppress(RuntimeError):  # not connected: the broker publishes the will
            message = self._client.publish(self._status_topic, "offline", qos=1, retain=True)
            message.wait_for_publish(_RESPONSE_TIMEOUT_S)
        self._disconnect()

    def _connect(self, wait_for_broker: bool) -> None:
        try:
            self._client.connect(self._address.host, self._address.port, KEEPALIVE_S)
        except (OSError, ValueError) as error:  # a certificate error is a ValueError too
            failure, is_permanent = format_error(error), isinstance(error, ValueError)
            self._client.connect_async(self._address.host, self._address.port, KEEPALIVE_S)
        else:
            self._client.loop_start()
            if self._responded.wait(_RESPONSE_TIMEOUT_S) and not self._refusal:
                return
            failure, is_permanent = self._refusal or "no response from an MQTT broker", bool(self._refusal)
        if is_permanent or not wait_for_broker:
            self._disconnect()
            raise PoiseError(f"{self._address}: {failure}")
        _logger.warning("%s: %s; retrying", self._address, failure)
        self._client.loop_start()

    def _disconnect(self) -> None:
        self._is_closing = True
        self._client.disconnect()
        self._client.loop_stop()

    def _publish_online(self) -> None:
        with self._status_lock:
            if not self._is_closing:
                self._client.publish(self._status_topic, "online", retain=True)

    def _handle_connect(
        self, _client: Any, _data: Any, _flags: Any, code: ReasonCode, _properties: Any
    ) -> None:
        refusal = f"the broker refused the connection: {str(code).lower()}" if code.is_failure else ""
        if refusal and refusal != self._refusal and self._responded.is_set():
            _logger.warning("%s: %s", self._address, refusal)
        self._refusal = refusal
        if not refusal:
            for topic, payload in self._configs.items():
                self._client.publish(topic, payload, retain=True)
            self._publish_online()
            self._client.subscribe([(self._status_topic, 0), (CONFIG_TOPIC_FILTER, 0)])
        self._responded.set()

    def _handle_disconnect(self, *_: Any) -> None:
        if self._responded.is_set() and not self._is_closing and not self._refusal:
            _logger.warning("%s: connection lost; reconnecting", self._address)

    def _handle_message(self, _client: Any, _data: Any, message: MQTTMessage) -> None:
        if message.topic == self._status_topic:
            if message.payload == b"offline":  # the will of an earlier connection
                self._publish_online()
        elif (
            message.retain
            and message.topic not in self._configs
            and is_obsolete_config(bytes(message.payload), self._room, self._installation)
        ):
            self._client.publish(message.topic, b"", retain=True)
