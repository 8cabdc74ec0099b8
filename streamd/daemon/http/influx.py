"""The part of InfluxDB's HTTP API, versions 1 and 2, that a collector needs in order to write."""

import base64
import contextlib
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import anyio
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from streamd.daemon.http.appending import Appending
from streamd.daemon.http.bodies import Bodies
from streamd.daemon.http.monitoring_routes import PRIVATE, stoppages
from streamd.daemon.status import Monitor
from streamd.store.line_protocol import NANOSECONDS, runs_in, stream_of

_WRITE_1, _WRITE_2, _QUERY = "/write", "/api/v2/write", "/query"
PATHS = (_WRITE_1, _WRITE_2, _QUERY)
"""Those that take InfluxDB's kinds of credentials, and answer with its kind of error."""

_UNITS = {unit: unit for unit in NANOSECONDS} | {"": "ns", "n": "ns", "u": "us"}
_CREATE = re.compile(r"\s*CREATE\s+DATABASE\s", re.IGNORECASE)
_SMALL_BODY = 16 << 10
_QUOTED_BYTES = 200
_MAX_VALID_RUNS = 100_000
_ERROR_CODES = {
    401: "unauthorized",
    403: "forbidden",
    405: "method not allowed",
    409: "conflict",
    413: "request too large",
    415: "unsupported media type",
    503: "unavailable",
}


def influx_token(request: Request) -> bytes:
    """Version 1 takes it as a password, with any user name."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "token":
        return value.rpartition(":")[2].strip().encode()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return request.query_params.get("p", "").encode()


def influx_error(error: HTTPException) -> Response:
    """Clients of version 1 read `error`, and those of version 2 the other fields."""
    code = _ERROR_CODES.get(error.status_code, "invalid")
    fields = {"code": code, "message": error.detail, "error": error.detail}
    return JSONResponse(fields, error.status_code, {**PRIVATE, **(error.headers or {})})


class Influx:
    """`admit` raises for a request that may not write."""

    def __init__(
        self, appending: Appending, bodies: Bodies, monitor: Monitor, admit: Callable[[Request], None]
    ) -> None:
        self._appending = appending
        self._bodies = bodies
        self._monitor = monitor
        self._admit = admit
        self._version = version("streamd-compress")
        self.routes = [
            Route(_WRITE_1, self._write, methods=["POST"]),
            Route(_WRITE_2, self._write, methods=["POST"]),
            Route(_QUERY, self._query, methods=["GET", "POST"]),
            Route("/ping", self._ping),
            Route("/health", self._health),
        ]

    async def _write(self, request: Request) -> Response:
        """As in InfluxDB, version 1 stores the valid lines of a body with others, and version 2 none."""
        self._admit(request)
        is_version_1 = request.scope["path"] == _WRITE_1
        unit = _unit_of(request)
        name = stream_of(_database_of(request) if is_version_1 else _required(request, "bucket"), unit)
        with self._appending.refusals(name):
            async with self._bodies.read(request) as body:
                if len(body) <= _SMALL_BODY:
                    valid, fault = _check(body, unit)
                else:
                    valid, fault = await anyio.to_thread.run_sync(_check, body, unit)
                if fault and not (is_version_1 and valid.strip()):
                    raise HTTPException(400, f"{fault}; nothing was stored")
                if valid:
                    await self._appending.append_lines(name, valid)
        if fault:
            raise HTTPException(400, f"partial write: {fault}; only the valid lines were stored")
        return Response(status_code=204)

    async def _query(self, request: Request) -> Response:
        """Telegraf starts by creating its database, which needs nothing done."""
        self._admit(request)
        async with self._bodies.read(request) as body:
            form = QueryParams(body[:_SMALL_BODY].decode(errors="replace"))
        if not _CREATE.match(request.query_params.get("q") or form.get("q", "")):
            raise HTTPException(400, "streamd takes InfluxDB's writes and no queries; use `streamd cat`")
        return JSONResponse({"results": [{"statement_id": 0}]})

    async def _ping(self, _: Request) -> Response:
        return Response(status_code=204, headers={"X-Influxdb-Version": f"streamd-{self._version}"})

    async def _health(self, _: Request) -> Response:
        problems = stoppages(self._monitor)
        status, message = ("fail", ", ".join(problems)) if problems else ("pass", "ready for writes")
        fields = {"name": "streamd", "status": status, "message": message, "version": self._version}
        return JSONResponse(fields, 503 if problems else 200)


def _required(request: Request, parameter: str) -> str:
    if not (value := request.query_params.get(parameter)):
        raise HTTPException(400, f"the parameter `{parameter}` is required")
    return value


def _database_of(request: Request) -> str:
    """With its retention policy, as version 2 writes the two as a bucket."""
    database, policy = _required(request, "db"), request.query_params.get("rp")
    return f"{database}/{policy}" if policy else database


def _unit_of(request: Request) -> str:
    if (unit := _UNITS.get(request.query_params.get("precision", ""))) is None:
        raise HTTPException(400, f"`precision` must be one of {', '.join(NANOSECONDS)}")
    return unit


class _Checked(NamedTuple):
    valid_lines: bytes
    fault: str | None
    """What is wrong with the first other line."""


def _check(body: bytes, unit: str) -> _Checked:
    valid, fault = [], None
    for start, end, is_valid in runs_in(body, unit):
        if is_valid:
            valid.append((start, end))
        elif fault is None:
            number = body.count(b"\n", 0, start) + 1
            line = body[start : start + _QUOTED_BYTES].partition(b"\n")[0].decode(errors="replace")
            fault = f"unable to parse line {number} as line protocol with precision {unit}: {line!r}"
        elif len(valid) > _MAX_VALID_RUNS:  # picking out more would take long
            return _Checked(b"", f"{fault}, and very many others")
    return _Checked(b"".join(body[start:end] for start, end in valid) if fault else body, fault)
