"""What HTTP serves without a token. None of it names a stream or a file."""

from collections.abc import Callable
from importlib.resources import files

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from streamd.daemon.monitoring.metrics import Metrics
from streamd.daemon.status import Monitor

PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
)
_PAGE = {
    "/": ("index.html", "text/html"),
    "/status.css": ("status.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
}


def stoppages(monitor: Monitor) -> list[str]:
    """The kinds of problem that keep data from being stored."""
    return sorted({found.problem for found in monitor.problems() if found.stops_storing})


def monitoring_routes(monitor: Monitor, may_read: Callable[[Request], bool]) -> list[Route]:
    async def health(_: Request) -> Response:
        problems = stoppages(monitor)
        return PlainTextResponse("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200)

    async def metrics(request: Request) -> Response:
        return Response(Metrics(monitor.summary, may_read(request)).text(), media_type=CONTENT_TYPE_LATEST)

    def page(path: str, name: str, kind: str) -> Route:
        content = (files("streamd.daemon.http") / "page" / name).read_bytes()
        headers = PRIVATE | {"Content-Security-Policy": _POLICY}
        return Route(path, Response(content, headers=headers, media_type=kind), methods=["GET"])

    pages = [page(path, *file) for path, file in _PAGE.items()]
    return [Route("/healthz", health), Route("/metrics", metrics), *pages]
