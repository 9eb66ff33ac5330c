"""A Mosquitto broker, and a TCP proxy that simulates network faults, both on loopback."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ.get('PATH')}{os.pathsep}/usr/sbin")
BROKER_PASSWORD = "p@ss/word"


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def format_broker_url(port, scheme="mqtt"):
    return f"{scheme}://me:p%40ss%2Fword@127.0.0.1:{port}"


class Broker:
    def __init__(self, directory, extra_config=""):
        if not MOSQUITTO:
            pytest.skip("needs the mosquitto broker")
        self.port, users_path = find_free_port(), directory / "users"
        subprocess.run(["mosquitto_passwd", "-b", "-c", users_path, "me", BROKER_PASSWORD], check=True)
        self._config_path = directory / "mosquitto.conf"
        user = "user root\n" if os.geteuid() == 0 else ""  # otherwise it cannot read the password file
        self._config_path.write_text(
            f"{user}password_file {users_path}\nlistener {self.port} 127.0.0.1\n{extra_config}"
        )
        self.url = format_broker_url(self.port)
        self.start()

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self._config_path], stderr=subprocess.DEVNULL)
        wait_until(self._accepts_connections)

    def close(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def subscribe(self):
        """Yield a growing list of (topic, payload), which already holds the retained messages."""
        messages, client = [], Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set("me", BROKER_PASSWORD)
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: client.publish("test/marker", "")
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            wait_until(lambda: ("test/marker", "") in messages)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()

    def read_retained(self):
        with self.subscribe() as messages:
            return dict(messages[: messages.index(("test/marker", ""))])

    def _accepts_connections(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class TcpProxy:
    """Forwards to a loopback port. Closing one side of a connection leaves the other side open."""

    def __init__(self, target_port):
        self._target_port, self._listener = target_port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.client_sockets, self.server_sockets = [], []
        self.is_forwarding = threading.Event()
        self.is_forwarding.set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close_sockets(self, sockets):
        for connection in list(sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def close(self):
        self.close_sockets([self._listener, *self.client_sockets, *self.server_sockets])
        self.is_forwarding.set()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._target_port))
                except OSError:
                    client.close()
                    continue
                self.client_sockets.append(client)
                self.server_sockets.append(server)
                threading.Thread(target=self._forward, args=(client, server, False), daemon=True).start()
                threading.Thread(target=self._forward, args=(server, client, True), daemon=True).start()

    def _forward(self, source, destination, propagates_close):
        with suppress(OSError):
            while data := source.recv(65536):
                self.is_forwarding.wait()
                destination.sendall(data)
        if propagates_close:
            self.close_sockets([destination])
