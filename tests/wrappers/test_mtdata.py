import shutil
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from unflicker.wrappers.mtdata import enforce_tls_verification

requests = pytest.importorskip("requests")
pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")


class CorpusHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", f"http://127.0.0.1:{self.server.server_port}/")
        self.end_headers()
        self.wfile.write(b"corpus")


@pytest.fixture
def server_address(tmp_path):
    """Yield the host and port of a local HTTPS server with a self-signed certificate."""
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key"
        " -out certificate -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with HTTPServer(("127.0.0.1", 0), CorpusHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_every_request_requires_trusted_certificate(server_address, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Register the method, so that monkeypatch restores it after the test.
    monkeypatch.setattr(requests.Session, "send", requests.Session.send)
    assert requests.get(f"https://{server_address}", verify=False).text == "corpus"
    enforce_tls_verification()
    for scheme in ("https", "http"):
        with pytest.raises(requests.exceptions.SSLError, match="CERTIFICATE_VERIFY_FAILED"):
            requests.get(f"{scheme}://{server_address}", verify=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "certificate"))
    response = requests.get(f"http://{server_address}/moved")
    assert response.url == f"https://{server_address}/"
    assert response.text == "corpus"
