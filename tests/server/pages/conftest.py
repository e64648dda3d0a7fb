import shutil
import signal

import pytest

from support.mock_sinks import start_mock_http_sink
from support.pages import TOKEN
from support.server import start_server
from support.tcp_proxy import start_fault_proxy


@pytest.fixture(scope="package")
def sink():
    with start_mock_http_sink() as sink:
        yield sink


@pytest.fixture(scope="package")
def server(demo, sink, tmp_path_factory):
    """A server with private rooms. Its Arabic track is the demo's German model, relabelled."""
    arabic_model = shutil.copytree(demo / "student", tmp_path_factory.mktemp("models") / "ar")
    (arabic_model / "direction.json").write_text('{"languages": ["en", "ar"]}')
    arguments = [demo / "student", arabic_model, "--languages", "en,de,ar"]
    arguments += ["--public-url", "https://captions.example", "--token", TOKEN]
    arguments += ["--max-rate", 1000, "--policy", "steady", "--send", f"de:teams={sink.url}"]
    with start_server(*arguments, stop_signal=signal.SIGKILL) as server:
        yield server


@pytest.fixture
def proxy(server):
    with start_fault_proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def viewer_page(page):
    """A second page, beside `page`."""
    viewer_page, errors = page.context.browser.new_page(), []
    viewer_page.on("pageerror", lambda error: errors.append(error))
    yield viewer_page
    viewer_page.close()
    assert not errors
