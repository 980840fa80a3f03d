"""Debian's Firefox, driven over WebDriver BiDi. Playwright sends commands that this build lacks."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import websocket

from tests.support.processes import eventually, program

ENTER = "\ue007"  # WebDriver's code for the key
# Firefox looks up no names, so it cannot call its maker's services.
_PREFERENCES = 'user_pref("network.dns.disabled", true);\n'


@contextlib.contextmanager
def firefox():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        Path(profile, "user.js").write_text(_PREFERENCES)
        command = [program("firefox-esr"), "--headless", "--remote-debugging-port=0", "--profile", profile]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                note = Path(profile, "WebDriverBiDiServer.json")
                port = json.loads(eventually(lambda: note.exists() and note.read_text(), 60))["ws_port"]
                url = f"ws://127.0.0.1:{port}/session"
                with contextlib.closing(websocket.create_connection(url, timeout=60, suppress_origin=True)) as socket:
                    yield FirefoxTab(socket)
            finally:
                process.terminate()


class FirefoxTab:
    def __init__(self, socket):
        self._socket = socket
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._context, wait="complete")

    def evaluate(self, expression):
        """Run JavaScript as if at a click, and return its text, number or truth value."""
        target = {"context": self._context}
        reply = self._send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True, userActivation=True
        )
        assert reply["type"] == "success", reply
        return reply["result"].get("value")

    def type(self, keys):
        presses = [{"type": move, "value": key} for key in keys for move in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": presses}
        self._send("input.performActions", context=self._context, actions=[keyboard])

    def _send(self, method, **params):
        """No events are subscribed to, so the next message is the reply."""
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]
