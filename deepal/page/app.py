"""The page's routes. An error is plain text, and each POST answers with the state that follows."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TypeVar

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Base64Bytes, BaseModel

from deepal.errors import UserError
from deepal.labelers.base import encode_picture
from deepal.page.answers import Change
from deepal.page.assigner import Visitor
from deepal.page.guard import Guard
from deepal.page.session import Session, explain
from deepal.page.view import Filter

T = TypeVar("T")

STATIC = Path(__file__).parent / "static"


class SearchRequest(BaseModel):
    """like: the id of an example. image: an example's file."""

    text: str | None = None
    like: int | None = None
    image: Base64Bytes | None = None


def _visitor(
    name: Annotated[str, Query(max_length=60, pattern=r"^\P{Cc}*$")] = "",
    seat: Annotated[str | None, Query(max_length=60)] = None,
    want: Annotated[int, Query(ge=0, le=200)] = 0,
    idle: bool = False,
) -> Visitor:
    return Visitor(" ".join(name.split()) or None, seat, want, idle)


Name = Annotated[str, Body(embed=True)]
Who = Annotated[Visitor, Depends(_visitor)]


def create_app(session: Session, token: str, origin: str | None = None) -> FastAPI:
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    app.middleware("http")(Guard(token, origin))
    app.exception_handler(HTTPException)(_http_error)
    app.exception_handler(RequestValidationError)(_validation_error)
    app.mount("/static", StaticFiles(directory=STATIC))

    async def run_job(job: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(session.submit(job))
        except Exception as error:
            status = 400 if isinstance(error, UserError) else 500
            raise HTTPException(status, explain(error)) from error

    @app.get("/")
    async def page() -> Response:
        return FileResponse(STATIC / "index.html")

    @app.get("/api/state")
    def state(visitor: Who) -> Response:
        return _json(session.shown(visitor))

    @app.get("/api/images/{id}")
    def image(id: int, side: Annotated[int, Query(ge=16, le=4096)] = 1280) -> Response:
        desk = session.desk  # Pictures only read the data, so they need not wait for training.
        try:
            picture = desk.picture(id, side) if 0 <= id < len(desk.source) else None
        except UserError as outage:
            raise HTTPException(503, str(outage)) from outage
        if picture is None:
            session.submit(session.notice_changes)
            raise HTTPException(404, "The pool has no such image.")
        content, kind = encode_picture(picture)
        # The token is in the address, so a cached picture does not outlive its server.
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(content, headers=headers, media_type=f"image/{kind}")

    @app.get("/api/explanations/{id}")
    async def explanation(id: int) -> Response:
        return _json(await run_job(lambda: session.explanation(id)))

    @app.get("/api/explanations/{id}/heat")
    async def heat_map(id: int) -> Response:
        if (picture := await run_job(lambda: session.heat_map(id))) is None:
            raise HTTPException(404, "This image has no heat map.")
        content, kind = encode_picture(picture)
        return Response(content, headers={"Cache-Control": "no-store"}, media_type=f"image/{kind}")

    @app.get("/api/doubts")
    async def doubts() -> Response:
        return _json([asdict(doubt) for doubt in await run_job(session.doubts)])

    @app.get("/api/labels")
    async def labels(wanted: Annotated[Filter, Depends()]) -> Response:
        return _json(await run_job(lambda: session.browse(wanted)))

    @app.post("/api/search")
    async def search(sought: SearchRequest, visitor: Who) -> Response:
        like = sought.image or sought.like
        return _json(await run_job(lambda: session.search(sought.text, like, visitor)))

    @app.post("/api/answers")
    async def answers(changes: Annotated[list[Change], Body(embed=True)], visitor: Who) -> Response:
        if any(change.to.skipped and change.to.label is not None for change in changes):
            raise HTTPException(422, "An item cannot be both labelled and skipped.")
        refusals = await run_job(lambda: session.answer(changes, visitor))
        return _json(session.shown(visitor) | {"refused": [*map(asdict, refusals)]})

    async def state_after(visitor: Visitor, job: Callable[[], str | None]) -> Response:
        said = await run_job(job)
        return _json(session.shown(visitor) | {"said": said})

    @app.post("/api/classes")
    async def classes(name: Annotated[str, Body(embed=True, max_length=100)], who: Who) -> Response:
        return await state_after(who, lambda: session.add_class(name, who))

    @app.post("/api/classes/rename")
    async def rename(
        old: Name, new: Name, who: Who, merge: Annotated[bool, Body()] = True
    ) -> Response:
        return await state_after(who, lambda: session.rename_class(old, new, merge, who))

    @app.post("/api/classes/remove")
    async def remove(
        name: Name, who: Who, most_labels: Annotated[int | None, Body()] = None
    ) -> Response:
        return await state_after(who, lambda: session.remove_class(name, most_labels, who))

    @app.post("/api/classes/restore")
    async def restore(name: Name, who: Who) -> Response:
        return await state_after(who, lambda: session.restore_class(name, who))

    @app.post("/api/name")
    async def take_name(who: Who) -> Response:
        return await state_after(who, lambda: session.take_name(who))

    @app.post("/api/budget")
    async def budget(budget: Annotated[int, Body(embed=True, le=10**9)], who: Who) -> Response:
        return await state_after(who, lambda: session.raise_budget(budget))

    @app.post("/api/train")
    async def train(proceed: Annotated[bool, Body(embed=True)], who: Who) -> Response:
        return await state_after(who, lambda: session.train(proceed))

    @app.post("/api/disputes")
    async def dismiss(ids: Annotated[list[int], Body(embed=True)], who: Who) -> Response:
        return await state_after(who, lambda: session.dismiss_disputes(ids, who))

    @app.post("/api/leave")
    async def leave(visitor: Who) -> Response:
        session.assigner.leave(visitor)
        return Response()

    return app


def _json(content: object) -> Response:
    """Escape all but ASCII, because a file's name need not be valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")


def _http_error(_: Request, error: HTTPException) -> Response:
    return PlainTextResponse(error.detail.encode(errors="replace"), error.status_code)


def _validation_error(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return PlainTextResponse(f"{first['loc'][-1]}: {first['msg']}.", 422)
