"""The page's routes. An error is plain text, and each POST answers with the state that follows."""

import asyncio
import io
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TypeVar

from fastapi import Body, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image

from deepal.errors import UserError
from deepal.page.answers import Change
from deepal.page.guard import Guard
from deepal.page.session import Session, explain

T = TypeVar("T")

STATIC = Path(__file__).parent / "static"
# Pictures up to this side are magnified on the page, where JPEG's artefacts would show.
LOSSLESS_SIDE = 256


def create_app(session: Session, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    app.middleware("http")(Guard(token))
    app.exception_handler(HTTPException)(_say_why)
    app.exception_handler(RequestValidationError)(_say_malformed)
    app.mount("/static", StaticFiles(directory=STATIC))

    async def do(job: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(session.submit(job))
        except Exception as error:
            status = 400 if isinstance(error, UserError) else 500
            raise HTTPException(status, explain(error)) from error

    @app.get("/")
    async def page() -> Response:
        return FileResponse(STATIC / "index.html")

    @app.get("/api/state")
    async def state() -> Response:
        return _json(session.shown)

    @app.get("/api/images/{id}")
    def image(id: int, side: Annotated[int, Query(ge=16, le=4096)] = 1280) -> Response:
        desk = session.desk  # Pictures only read the data, so they need not wait for training.
        picture = desk.picture(id, side) if 0 <= id < len(desk.source) else None
        if picture is None:
            session.submit(session.notice_changes)
            raise HTTPException(404, "The pool has no such image.")
        return _encoded(picture)

    @app.get("/api/doubts")
    async def doubts() -> Response:
        return _json([asdict(doubt) for doubt in await do(session.doubts)])

    @app.post("/api/answers")
    async def answers(changes: Annotated[list[Change], Body(embed=True)]) -> Response:
        if any(change.to.skipped and change.to.label is not None for change in changes):
            raise HTTPException(422, "An item cannot be both labelled and skipped.")
        refusals = await do(lambda: session.answer(changes))
        return _json(session.shown | {"refused": [asdict(refusal) for refusal in refusals]})

    @app.post("/api/classes")
    async def classes(name: Annotated[str, Body(embed=True, max_length=100)]) -> Response:
        await do(lambda: session.add_class(name))
        return _json(session.shown)

    @app.post("/api/budget")
    async def budget(budget: Annotated[int, Body(embed=True, le=10**9)]) -> Response:
        await do(lambda: session.raise_budget(budget))
        return _json(session.shown)

    @app.post("/api/train")
    async def train(proceed: Annotated[bool, Body(embed=True)]) -> Response:
        await do(lambda: session.train(proceed))
        return _json(session.shown)

    return app


def _json(content: object) -> Response:
    """In ASCII, because a file's name need not be valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")


def _encoded(picture: Image.Image) -> Response:
    kind, buffer = "png" if max(picture.size) <= LOSSLESS_SIDE else "jpeg", io.BytesIO()
    picture.save(buffer, kind, quality=90)
    # The token is in the address, so a cached picture does not outlive its server.
    headers = {"Cache-Control": "private, max-age=3600"}
    return Response(buffer.getvalue(), headers=headers, media_type=f"image/{kind}")


def _say_why(_: Request, error: HTTPException) -> Response:
    return PlainTextResponse(error.detail.encode(errors="replace"), error.status_code)


def _say_malformed(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return PlainTextResponse(f"{first['loc'][-1]}: {first['msg']}.", 422)
