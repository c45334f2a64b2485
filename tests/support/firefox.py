"""The machine's own Firefox, headless and kept off the network.

Playwright drives only a Firefox of its own making, so this speaks Marionette, the protocol that
every Firefox has built in: each message is its length, a colon, and JSON.
"""

import json
import os
import shutil
import socket
import ssl
import subprocess
from base64 import b64encode
from contextlib import contextmanager, suppress
from itertools import count

import psutil

from real_yard import until

_PREFERENCES = {
    "marionette.port": 0,
    # Nothing of Firefox's own is to be fetched or sent.
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "security.OCSP.enabled": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    # Whatever that misses can resolve no name, and goes to a proxy that refuses it.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
}
_TRUST = """Cc["@mozilla.org/security/x509certdb;1"].getService(Ci.nsIX509CertDB)
    .addCertFromBase64(arguments[0], "C,,")"""
_ERRORS = """return Services.console.getMessageArray()
    .filter((each) => each instanceof Ci.nsIScriptError && !each.flags)
    .filter((each) => each.sourceName.startsWith(arguments[0])).map((each) => each.message)"""
_PATIENCE_MS = 60_000


class Refused(Exception):
    pass


class Firefox:
    """Each step waits for the element that its CSS selector names."""

    def __init__(self, line):
        self._line, self._numbers = line, count(1)
        self._receive()
        self._ask("NewSession")
        self._ask("SetTimeouts", implicit=_PATIENCE_MS)

    def trust(self, authority):
        """As when a user imports this file."""
        der = ssl.PEM_cert_to_DER_cert(authority.read_text())
        self._in_the_browser(_TRUST, b64encode(der).decode())

    def errors(self, origin):
        """What the scripts of that origin have raised."""
        return self._in_the_browser(_ERRORS, origin)

    def goto(self, url):
        self._ask("Navigate", url=url)

    def evaluate(self, script, *arguments):
        return self._ask("ExecuteScript", script=script, args=arguments)["value"]

    def click(self, selector):
        self._ask("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        """Into a file's input, the text is a path."""
        self._ask("ElementSendKeys", id=self._find(selector), text=str(text))

    def wait_for(self, selector, words=""):
        """Until some element that matches holds these words."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .some((each) => each.textContent.includes(arguments[1]))"""
        try:
            until(lambda: self.evaluate(script, selector, words))
        except AssertionError:
            shown = self.evaluate("return document.body.innerText")
            raise AssertionError(f"No {selector} has {words!r}. The page says: {shown}") from None

    def _find(self, selector):
        (element,) = self._ask("FindElement", using="css selector", value=selector)[
            "value"
        ].values()
        return element

    def _in_the_browser(self, script, *arguments):
        self._ask("SetContext", "Marionette", value="chrome")
        try:
            return self.evaluate(script, *arguments)
        finally:
            self._ask("SetContext", "Marionette", value="content")

    def _ask(self, command, family="WebDriver", **parameters):
        message = json.dumps([0, next(self._numbers), f"{family}:{command}", parameters]).encode()
        self._line.write(b"%d:%b" % (len(message), message))
        self._line.flush()
        _, _, error, result = self._receive()
        if error:
            raise Refused(f"{command}: {error['error']}: {error['message']}")
        return result

    def _receive(self):
        length = b""
        while not length.endswith(b":"):
            length += (byte := self._line.read(1))
            assert byte, "Firefox has gone."
        return json.loads(self._line.read(int(length[:-1])))


@contextmanager
def firefox(profile):
    """`profile` is an empty folder."""
    names = filter(None, (os.environ.get("FIREFOX"), "firefox-esr", "firefox"))
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "There is no Firefox on PATH. Install it, or set FIREFOX to its path."
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # It never listens. Loopback is not sent through a proxy.
        ports = {f"network.proxy.{kind}_port": proxy.getsockname()[1] for kind in ("http", "ssl")}
        settings = (_PREFERENCES | ports).items()
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(to)});\n" for name, to in settings)
        (profile / "user.js").write_text("".join(lines))
        with _running(path, profile):
            told = profile / "MarionetteActivePort"
            port = int(until(lambda: told.exists() and told.read_text()))
            with socket.create_connection(("127.0.0.1", port)) as to, to.makefile("rwb") as line:
                yield Firefox(line)


@contextmanager
def _running(path, profile):
    flags = "--headless", "--no-remote", "--marionette", "--remote-allow-system-access"
    own = {
        "HOME": str(profile),
        "MOZ_CRASHREPORTER_DISABLE": "1",
        "MOZ_HEADLESS_WIDTH": "1280",
        "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",  # It would rather abort than make one.
    }
    with (profile / "firefox.log").open("w") as log:
        process = psutil.Popen(
            [path, *flags, "--profile", profile],
            env=os.environ | own,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        yield
    finally:
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
