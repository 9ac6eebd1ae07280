"""A TLS proxy on loopback, such as `--proxy` expects in front of the page."""

import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest


@contextmanager
def tls_proxy(folder):
    """Yields a server with an `origin`. It forwards to the port that is set as its `target`."""
    pem = folder / "proxy.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy"
    try:
        subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True)
    except FileNotFoundError:
        pytest.skip("needs openssl on PATH")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)

    class Forward(BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                tls.wrap_socket(self.request, server_side=True) as browser,
                socket.create_connection(("127.0.0.1", proxy.target)) as page,
            ):
                other = {browser: page, page: browser}
                while data := (ready := select([*other], [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Forward) as proxy:
        proxy.daemon_threads = True
        proxy.origin = f"https://localhost:{proxy.server_address[1]}"
        Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
