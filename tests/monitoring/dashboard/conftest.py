import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from harness import DEADLINE_SECONDS, wait_until, wait_until_equal

RANK = Path(__file__).with_name("rank.py")

os.environ.update(no_proxy="127.0.0.1,localhost", SE_OFFLINE="true", SE_AVOID_STATS="true")


class Rank:
    """A process of rank.py, which runs the statements that it is given."""

    def __init__(self, process):
        self.process = process

    def begin(self, code):
        """Sends statements, and does not wait for them."""
        print(json.dumps(code), file=self.process.stdin, flush=True)

    def join(self):
        """Waits until the statements have run."""
        assert self.process.stdout.readline() == "done\n"  # or it ends, at its own deadline

    def run(self, code):
        self.begin(code)
        self.join()


class Ranks(list):
    def run(self, code):
        for rank in self:
            rank.begin(code)
        for rank in self:
            rank.join()


@pytest.fixture(scope="module", autouse=True)
def programs():
    for program in "chromium", "chromedriver", "prometheus", "promtool":
        if not shutil.which(program):
            pytest.skip(f"{program} is not on the PATH; `tests/run.sh watch` installs it")


class MockPorts:
    """InfiniBand ports, which a command sees in place of the host's if it follows `wrapper`."""

    def __init__(self, directory):
        self.classes, self.devices = directory / "class", directory / "dev"
        self.classes.mkdir(parents=True)
        (self.devices / "infiniband").mkdir(parents=True)
        (directory / "real").mkdir()
        for name in set(os.listdir("/dev")) - {"infiniband"}:
            (self.devices / name).symlink_to(directory / "real" / name)
        script = """
            mount --rbind /dev "$0/real"
            mount --bind "$0/dev" /dev
            mount --bind "$0/class" /sys/class
            exec "$@"
        """
        user = ["--map-root-user"] if os.geteuid() else []
        self.wrapper = ["unshare", "--mount", *user, "sh", "-ec", script, directory]
        self.nics = {}

    def set(self, nic, state):
        """Gives the NIC's one port a state, as sysfs writes it. The NIC is added if it is new."""
        device = self.nics.setdefault(nic, f"uverbs{len(self.nics)}")
        (self.devices / "infiniband" / device).touch()
        for name, text in {
            f"infiniband_verbs/{device}/ibdev": nic,
            f"infiniband/{nic}/ports/1/link_layer": "InfiniBand",
            f"infiniband/{nic}/ports/1/state": state,
        }.items():
            (self.classes / name).parent.mkdir(parents=True, exist_ok=True)
            (self.classes / "draft").write_text(f"{text}\n")
            (self.classes / "draft").replace(self.classes / name)


@pytest.fixture
def ports(tmp_path):
    """The MockPorts, none at first, that the aggregator has in a test that asks for them."""
    ports = MockPorts(tmp_path / "ports")
    if subprocess.run([*ports.wrapper, "true"], check=False).returncode:
        pytest.skip("it needs root, or `unshare --map-root-user --mount`")
    return ports


@pytest.fixture
def aggregator(serve, request):
    wrapper = request.getfixturevalue("ports").wrapper if "ports" in request.fixturenames else ()
    return serve("--data-dir", "data", wrapper=wrapper)


@pytest.fixture
def start_ranks(aggregator):
    """Starts a job's Ranks. `wrapper(rank)` is a command that ends by executing that rank."""

    def start(job, world_size, wrapper=lambda rank: [], **variables):
        variables |= {"token": aggregator.token_for(job), "MUSTER_WORLD_SIZE": str(world_size)}
        commands = [[*wrapper(rank), sys.executable, RANK] for rank in range(world_size)]
        return Ranks(
            Rank(aggregator.start_client(*command, MUSTER_RANK=str(rank), **variables))
            for rank, command in enumerate(commands)
        )

    return start


@pytest.fixture(scope="session")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in (
        "--headless",
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--disable-extensions",
        # It has no business of its own on the network, and can reach nothing but loopback.
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-domain-reliability",
        "--disable-sync",
        "--no-pings",
        "--no-proxy-server",
        "--host-resolver-rules=MAP remote.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it will not start as root otherwise
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_page_load_timeout(DEADLINE_SECONDS)
        yield driver


class Page:
    """The dashboard, in a tab of its own."""

    def __init__(self, driver):
        self.driver = driver
        self.script = driver.execute_script
        self.allowed_console_errors = []  # what the console may complain of
        self.requests = []

    def each(self, selector, expression):
        """A JavaScript expression of `it`, for each element that matches."""
        source = f"return [...document.querySelectorAll(arguments[0])].map((it) => {expression})"
        return self.script(source, selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "it.innerText")]

    def expect_texts(self, selector, *expected):
        """Waits until the matching elements have exactly these texts."""
        wait_until_equal(lambda: self.texts(selector), list(expected))

    def expect_words(self, selector, words):
        """Waits until the matching elements' text contains `words`."""

        def text():
            return " ".join(self.texts(selector))

        wait_until(lambda: words in text(), lambda: f"{words!r} in {text()!r}")

    def find(self, selector):
        return wait_until(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector))[0]

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def point_at(self, selector):
        self.script("arguments[0].scrollIntoView({block: 'center'})", self.find(selector))
        webdriver.ActionChains(self.driver, duration=0).move_to_element(
            self.find(selector)
        ).perform()

    def sign_in(self, token):
        self.find("#token").clear()
        self.find("#token").send_keys(token, Keys.ENTER)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def prefer(self, scheme):
        """Sets the preferred colour scheme, "light" or "dark"."""
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def urls(self):
        """Every URL that the tab has requested."""
        for entry in self.driver.get_log("performance"):
            message = json.loads(entry["message"])["message"]
            if message["method"] == "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
        return self.requests


@pytest.fixture
def page(chromium, aggregator):
    """The dashboard's Page. Afterwards the console must be clean, and no request foreign."""
    first_tab = chromium.current_window_handle
    chromium.switch_to.new_window("tab")
    chromium.get_log("performance")
    chromium.get_log("browser")
    page = Page(chromium)
    page.resize(1360, 900)
    page.prefer("light")
    chromium.get(aggregator.url)
    yield page
    console, urls = [entry["message"] for entry in chromium.get_log("browser")], page.urls()
    chromium.close()
    chromium.switch_to.window(first_tab)
    assert [
        line for line in console if not any(words in line for words in page.allowed_console_errors)
    ] == []
    assert f"{aggregator.url}api/v1/totals" in urls
    assert [url for url in urls if not url.startswith(aggregator.url)] == []
