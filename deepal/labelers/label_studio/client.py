"""Requests to a Label Studio server, and what to tell the user when one fails."""

import os
import re
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from deepal.errors import UserError
from deepal.runtime import extras

if TYPE_CHECKING:
    from httpx import Response

TOKEN = "LABEL_STUDIO_API_KEY"
PAGE_SIZE = 100


class Client:
    def __init__(self, url: str) -> None:
        self.url = _checked_url(url)
        self._token = _token()
        # A personal access token is a JWT, which is exchanged for a short-lived access token.
        self._personal = self._token.count(".") == 2
        self._httpx = extras.require("httpx", "label-studio", "labeler=label_studio")
        self._http = self._httpx.Client(timeout=self._httpx.Timeout(120, connect=10))
        if not self._personal:
            self._http.headers["Authorization"] = f"Token {self._token}"

    def call(self, method: str, path: str, **options: Any) -> Any:
        """The JSON reply to a request that must succeed."""
        return self.parse(self.send(method, path, **options))

    def pages(self, path: str, rows: str, total: str, **params: Any) -> Iterator[dict[str, Any]]:
        """Every row of a listing. rows, total: the fields that hold them and their number."""
        seen = 0
        for page in count(1):
            params |= {"page": page, "page_size": PAGE_SIZE}
            response = self.send("GET", path, params=params)
            if page > 1 and response.status_code == 404:  # Rows were deleted meanwhile.
                return
            listing = self.parse(response)
            if rows not in listing:
                raise self._not_label_studio()
            yield from listing[rows]
            seen += len(listing[rows])
            if seen >= listing[total] or not listing[rows]:
                return

    def send(self, method: str, path: str, **options: Any) -> "Response":
        if "Authorization" not in self._http.headers:
            self._refresh()
        response = self._request(method, path, **options)
        if response.status_code == 401 and self._personal:  # An access token lasts five minutes.
            self._refresh()
            response = self._request(method, path, **options)
        return response

    def parse(self, response: "Response") -> Any:
        if not response.is_success:
            raise self._status_error(response)
        try:
            return None if response.status_code == 204 else response.json()
        except ValueError:
            raise self._not_label_studio() from None

    def _refresh(self) -> None:
        self._http.headers.pop("Authorization", None)
        response = self._request("POST", "/api/token/refresh/", json={"refresh": self._token})
        self._http.headers["Authorization"] = f"Bearer {self.parse(response)['access']}"

    def _request(self, method: str, path: str, **options: Any) -> "Response":
        try:
            return self._http.request(method, self.url + path, **options)
        except (self._httpx.HTTPError, self._httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            raise UserError(
                f"Label Studio at {self.url} does not answer ({cause}).\n"
                "Check labeler.url and that the server is up, then run the same command again."
            ) from None

    def _status_error(self, response: "Response") -> UserError:
        status, request = response.status_code, response.request
        if status == 401:
            cure = f"Copy a token from Account & Settings into {TOKEN}."
            if not self._personal:
                cure += " A legacy token works only where the organization has enabled them."
        elif status == 403:
            cure = "Use the token of an account that may edit the project."
        elif status == 404 or response.is_redirect:
            cure = "Check that labeler.url is the server's own address, and the project exists."
        elif status == 429 or response.is_server_error:
            cure = "Run the same command again later. The server's log may say more."
        else:
            cure = "Correct that and run the same command again."
        detail = _detail(response).replace(self._token, "…")[:300]
        return UserError(
            f"Label Studio at {self.url} answered {status} to "
            f"{request.method} {request.url.path}: {detail}\n{cure}"
        )

    def _not_label_studio(self) -> UserError:
        return UserError(f"{self.url} does not answer as Label Studio does. Check labeler.url.")


def _detail(response: "Response") -> str:
    try:
        body = response.json()
        return str(body.get("validation_errors") or body["detail"])
    except (ValueError, KeyError, AttributeError):  # Some errors come as HTML.
        return response.reason_phrase


def _checked_url(url: str) -> str:
    """No message repeats the URL, since it may hold a secret."""
    if re.search(r"[@?#]", url):
        raise UserError(
            "labeler.url holds credentials or a query, which would be saved with the run.\n"
            f"Give the server's address alone, and put the token in {TOKEN}."
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("labeler.url is not a web address. Give it as http(s)://HOST[:PORT].")
    if re.search(r"/projects(/\d+.*|/?)$", parts.path):
        raise UserError(
            "labeler.url is the address of a page. Cut it before /projects, "
            "and give a project's number as labeler.project."
        )
    return url.rstrip("/")


def _token() -> str:
    token = os.environ.get(TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise UserError(
            f"{TOKEN} {'holds more than a token' if token else 'is not set'}.\n"
            f"Copy one from Account & Settings in Label Studio, and run: export {TOKEN}=<token>"
        )
    return token
