"""What each request asks of the node. A refusal is a status of 4xx and `{"error": sentence}`."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
import trio
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from node.api import shapes
from node.jobs.drafting import draft_manifest
from node.node import Node
from node.views import JobView
from protocol import limits
from protocol.blobs import DIGEST_PATTERN, Blob
from protocol.errors import Refused
from protocol.fields import Count
from protocol.grants import Role
from protocol.tickets import Ticket, ticket_id

T = TypeVar("T")
Handler = Callable[[Node, Request], Awaitable[object]]

_SMALL_BODY = 2 * limits.TICKET
_routes: list[tuple[str, str, Handler]] = []


def application(node: Node) -> Starlette:
    def route(method: str, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                answer = await handler(node, request)
                return answer if isinstance(answer, Response) else _json(answer)
            except Refused as refusal:
                return _error(409, str(refusal))
            except msgspec.DecodeError as error:
                return _error(400, f"The request is malformed: {error}.")
            except OSError as error:
                return _error(507, f"The node's disk failed it: {error.strerror}. Mend that.")
            except ClientDisconnect:
                return _error(400, "The request was cut short.")

        return Route(f"/v1{path}", endpoint, methods=[method])

    async def unknown(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        asked = f"{request.method} {request.url.path}"
        return _error(error.status_code, f"The node does not know {asked}. Is it up to date?")

    async def broken(_: Request, __: Exception) -> Response:
        return _error(
            500, f"The node met an internal error. Please report it, with {node.folder.log}."
        )

    return Starlette(
        routes=[route(*each) for each in _routes],
        exception_handlers={HTTPException: unknown, Exception: broken},
    )


def _route(method: str, path: str) -> Callable[[Handler], None]:
    return lambda handler: _routes.append((method, path, handler))


def _json(value: object, status: int = 200) -> Response:
    return Response(shapes.dump(value), status, media_type="application/json")


def _error(status: int, sentence: str) -> Response:
    return _json({"error": sentence}, status)


def _query(request: Request, kind: type[T]) -> T:
    return msgspec.convert(dict(request.query_params), kind, strict=False)


async def _body(request: Request, kind: type[T]) -> T:
    body = b""
    async for chunk in request.stream():
        body = (body + chunk)[:_SMALL_BODY]
    return msgspec.json.decode(body or b"{}", type=kind)


async def _job(node: Node, request: Request) -> JobView:
    return await node.job(request.path_params["job"])


# The node


@_route("GET", "/status")
async def status(node: Node, _: Request) -> object:
    return node.status()


@_route("POST", "/stop")
async def stop(node: Node, _: Request) -> object:
    async def once_answered() -> None:
        node.stop()

    response = _json({"pid": node.status().pid})
    response.background = BackgroundTask(once_answered)
    return response


@_route("GET", "/nodes")
async def nodes(node: Node, _: Request) -> object:
    return [shapes.entry(each) for each in await node.nodes()]


@_route("GET", "/grids")
async def grids(node: Node, _: Request) -> object:
    return [shapes.entry(each) for each in node.grids()]


class Invitation(Struct, forbid_unknown_fields=True):
    role: Role = "volunteer"
    uses: Annotated[int, Meta(ge=1, le=10**9)] = 1
    lifetime: Annotated[float, Meta(gt=0, le=1e9)] = 7 * 86400


@_route("POST", "/tickets")
async def invite(node: Node, request: Request) -> object:
    asked = await _body(request, Invitation)
    ticket = await node.invite(asked.role, asked.uses, asked.lifetime)
    return {"ticket": str(ticket), "id": ticket_id(ticket.secret), "addresses": ticket.addresses}


@_route("GET", "/tickets")
async def tickets(node: Node, _: Request) -> object:
    return [msgspec.structs.asdict(row) for row in node.tickets()]


@_route("DELETE", "/tickets/{ticket}")
async def withdraw(node: Node, request: Request) -> object:
    await node.withdraw(request.path_params["ticket"])
    return {}


class Joining(Struct, forbid_unknown_fields=True):
    ticket: str


@_route("PUT", "/parent")
async def join(node: Node, request: Request) -> object:
    await node.join(Ticket.parse((await _body(request, Joining)).ticket))
    return node.status()


@_route("DELETE", "/parent")
async def leave(node: Node, _: Request) -> object:
    await node.leave()
    return node.status()


@_route("GET", "/grants")
async def grants(node: Node, _: Request) -> object:
    return node.grants()


class Revoking(Struct, forbid_unknown_fields=True):
    node: str


@_route("POST", "/revocations")
async def revoke(node: Node, request: Request) -> object:
    return await node.revoke((await _body(request, Revoking)).node)


# Jobs


@_route("POST", "/jobs")
async def submit(node: Node, request: Request) -> object:
    draft, body = node.draft(), request.stream()
    try:
        manifest = await draft_manifest(body, node.blobs, draft.shelf, node.id, draft.nonce)
    except Exception:
        await _drain(body)
        raise
    return {"id": await node.submit(manifest)}


async def _drain(body: AsyncIterator[bytes]) -> None:
    """A client reads no answer until it has sent all of its request."""
    with suppress(ClientDisconnect):
        async for _ in body:
            pass


@_route("GET", "/jobs")
async def jobs(node: Node, _: Request) -> object:
    return [shapes.job(view) for view in await node.jobs()]


class Patience(Struct):
    wait: Annotated[float, Meta(ge=0, le=3600)] = 0


@_route("GET", "/jobs/{job}")
async def job(node: Node, request: Request) -> object:
    view = await _job(node, request)
    with trio.move_on_after(_query(request, Patience).wait):
        while view.ended is None:
            view = await _after_change(node, view)
    return shapes.job(view if view.ended is not None else await node.job(view.id))


async def _after_change(node: Node, seen: JobView) -> JobView:
    """Waits for a commit, unless the job has ended since `seen`."""

    async def watch(task_status: Any) -> None:
        task_status.started()
        await node.changed(seen.id)

    # Watching begins before the look, so that a commit cannot fall between the two.
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(watch)
            view = await node.job(seen.id)
            if view.ended is not None:
                nursery.cancel_scope.cancel()
    except* Refused as refusals:
        raise refusals.exceptions[0] from None
    return view


class Window(Struct):
    after: Count = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000


@_route("GET", "/jobs/{job}/results")
async def results(node: Node, request: Request) -> object:
    window, view = _query(request, Window), await _job(node, request)
    return [shapes.outcome(o) for o in await node.results(view.id, window.after, window.limit)]


@_route("GET", "/jobs/{job}/blobs/{digest}")
async def blob(node: Node, request: Request) -> object:
    view, digest = await _job(node, request), request.path_params["digest"]
    if re.fullmatch(DIGEST_PATTERN, digest):
        path = node.output(view.id, Blob(digest, 0))
        if path.exists():
            return FileResponse(path, media_type="application/octet-stream")
    raise Refused(f"An output of job {view.id} is missing from the node's folder. Submit it again.")


@_route("POST", "/jobs/{job}/cancel")
async def cancel(node: Node, request: Request) -> object:
    view = await _job(node, request)
    await node.cancel(view.id)
    return shapes.job(await node.job(view.id))


@_route("POST", "/jobs/{job}/retry")
async def retry(node: Node, request: Request) -> object:
    return {"retried": await node.retry((await _job(node, request)).id)}


@_route("DELETE", "/jobs/{job}")
async def forget(node: Node, request: Request) -> object:
    await node.forget((await _job(node, request)).id)
    return {}
