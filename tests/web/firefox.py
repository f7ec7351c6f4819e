"""Firefox over its own Marionette protocol, since Debian has no geckodriver and Playwright needs its own build."""

import json
import socket
import subprocess
from contextlib import ExitStack

from support.programs import require
from support.project import eventually

_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
_PREFERENCES = {
    "marionette.port": 0,  # It chooses one, and writes it into the profile.
    # With a proxy that is not there, and loopback exempt, Firefox's own background requests go nowhere.
    "network.proxy.type": 1,
    "network.proxy.failover_direct": False,
    "network.dns.disablePrefetch": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


class Firefox:
    def __init__(self, profile):
        self._profile, self._stack = profile, ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            dead_end = stack.enter_context(socket.socket())  # It is bound and never listens.
            dead_end.bind(("127.0.0.1", 0))
            preferences = dict(_PREFERENCES)
            for scheme in ("http", "ssl"):
                preferences |= {
                    f"network.proxy.{scheme}": "127.0.0.1",
                    f"network.proxy.{scheme}_port": dead_end.getsockname()[1],
                }
            lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
            (self._profile / "user.js").write_text("".join(lines))
            argv = [require("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", self._profile]
            process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            port_file = self._profile / "MarionetteActivePort"
            eventually(lambda: port_file.exists() and port_file.read_text().strip(), 90)
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", int(port_file.read_text())), 90))
            self._stream = stack.enter_context(connection.makefile("rwb"))
            self._receive()
            self._call("NewSession", timeouts={"implicit": 30_000}, unhandledPromptBehavior="accept")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def goto(self, url):
        self._call("Navigate", url=url)

    def click(self, xpath):
        self._call("ElementClick", id=self._find(xpath))

    def type(self, xpath, text):
        self._call("ElementSendKeys", id=self._find(xpath), text=text)

    def text(self, xpath):
        """It waits for the element to be there."""
        return self._call("GetElementText", id=self._find(xpath))["value"]

    def evaluate(self, body):
        return self._call("ExecuteScript", script=body, args=[])["value"]

    def _find(self, xpath):
        return self._call("FindElement", using="xpath", value=xpath)["value"][_ELEMENT]

    def _call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, f"{command} {parameters}: {error['message']}"
        return result

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)) not in (b":", b""):
            length += byte
        return json.loads(self._stream.read(int(length)))
