"""Keeps out other users of this machine, and other sites that are open in the same browser."""

import re
from collections.abc import Awaitable, Callable
from secrets import compare_digest

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

MAX_BYTES = 256 * 1024

# A tunnel may use any port. Other host names are refused, to prevent DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """HTTP middleware. Only the scripts and styles, which hold nothing of a run, need no token.

    origin: the address of a proxy that forwards to us, as https://HOST[:PORT].
    """

    def __init__(self, token: str, origin: str | None = None) -> None:
        self.token, self.origin = token.encode(), origin

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._refusal(request) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _refusal(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        is_local = _LOOPBACK.fullmatch(host)
        if not (is_local or f"https://{host}" == self.origin):
            return PlainTextResponse("This page answers only at 127.0.0.1 or localhost.", 403)
        if headers.get("origin") not in (None, self.origin, is_local and f"http://{host}"):
            return PlainTextResponse("This page does not answer other sites.", 403)
        given = request.query_params.get("token", "").encode()
        if not (compare_digest(given, self.token) or request.scope["path"].startswith("/static/")):
            return PlainTextResponse(
                "Open the address that `deepal label` printed. It changes with every start.", 401
            )
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request must state its length.", 411)
        if not re.fullmatch(r"[0-9]{1,20}", length := headers.get("content-length", "0")):
            return PlainTextResponse("Content-Length must be a number of bytes.", 400)
        if int(length) > MAX_BYTES:
            return PlainTextResponse(
                f"The request has {int(length):,} bytes, and the limit is {MAX_BYTES:,}. "
                "Send fewer answers at a time.",
                413,
            )
        return None
