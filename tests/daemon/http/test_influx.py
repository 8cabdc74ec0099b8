"""InfluxDB's write API, with its own client, and with requests as Telegraf makes them."""

import base64
import gzip
import json

import pytest
from influxdb_client import InfluxDBClient, Point
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

from daemon_probes import HTTP, ZSTD
from harness import Daemon
from streamd.store.line_protocol import precision_of, runs_in, split_points


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("influx"), HTTP + '[limits]\nbody = "1MiB"\n' + ZSTD) as daemon:
        yield daemon.start()


def client_of(daemon, **settings):
    return InfluxDBClient(f"http://127.0.0.1:{daemon.port('http')}", "any token", org="plant", **settings)


@pytest.mark.parametrize("unit", ["ns", "us", "ms", "s"])
def test_the_client_writes_and_the_streams_name_keeps_the_precision(daemon, unit):
    points = [
        Point("pump house")
        .tag("site", "Zürich, hall=1")
        .field("flow", 20.5 + number)
        .field("count", number)
        .field("is on", True)
        .field("note", 'two\nlines, a "quote" and a \\')
        .time(1_700_000_000 + number, unit)
        for number in range(400)
    ]
    with client_of(daemon, enable_gzip=unit == "ms") as client:
        client.write_api(SYNCHRONOUS).write("units", record=points)
    stream = f"influx/units/precision={unit}"
    assert daemon.read(stream).decode() == "\n".join(point.to_line_protocol() for point in points)
    assert precision_of(stream) == precision_of(f"site/{stream}") == unit


def test_the_client_finds_the_daemon_and_hears_why_it_is_refused(daemon):
    with client_of(daemon) as client:
        assert client.ping()
        assert client.version().startswith("streamd")
        with pytest.raises(ApiException) as refusal:
            client.write_api(SYNCHRONOUS).write("refused", record=["cpu v=1", "cpu v=one"])
    assert refusal.value.status == 400
    assert "line 2" in refusal.value.message and "cpu v=one" in refusal.value.message
    assert daemon.read("influx/refused/precision=ns") == b""
    assert json.loads(daemon.request("GET", "/health")[1])["status"] == "pass"


def test_version_1_as_telegraf_speaks_it(daemon):
    status, answer = daemon.request("POST", "/query", b"q=CREATE+DATABASE+%22telegraf%22")
    assert (status, json.loads(answer)) == (200, {"results": [{"statement_id": 0}]})
    body = b"cpu,host=a idle=99.5,ticks=7u 1700000000000000000\n"
    chunked = iter([gzip.compress(body)])
    assert daemon.request("POST", "/write?db=telegraf", chunked, {"Content-Encoding": "gzip"}) == (204, b"")
    assert daemon.request("POST", "/write?db=telegraf&rp=week&precision=u", b"cpu v=1 17")[0] == 204
    assert daemon.request("POST", "/write?db=telegraf", b"")[0] == 204
    assert daemon.read("influx/telegraf/precision=ns") == body
    assert daemon.read("influx/telegraf/week/precision=us") == b"cpu v=1 17"


def test_version_1_stores_the_valid_lines_and_says_so(daemon):
    status, answer = daemon.request("POST", "/write?db=partial", b"a v=1\na v=NaN\nb\na v=2\n")
    assert status == 400
    assert json.loads(answer)["error"].startswith("partial write: unable to parse line 2 ")
    assert daemon.read("influx/partial/precision=ns") == b"a v=1\na v=2\n"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/write", b"a v=1", 400, "`db` is required"),
        ("/api/v2/write?org=o", b"a v=1", 400, "`bucket` is required"),
        ("/api/v2/write?bucket=none&precision=days", b"a v=1", 400, "`precision` must be"),
        ("/api/v2/write?bucket=none&precision=s", b"a v=1 1700000000000", 400, "with precision s"),
        ("/write?db=none", b'{"v": 1}\n', 400, "nothing was stored"),
        ("/api/v2/write?bucket=none", gzip.compress(b"a v=1\n" * 200_000), 413, "at most"),
        ("/write?db=none", b"a v=1\nx\n" * 101_000, 400, "very many others; nothing was stored"),
        ("/query", b"q=SELECT+1", 400, "no queries"),
    ],
    ids=range(8),
)
def test_refusals_name_their_cause(daemon, path, body, status, cause):
    answer = daemon.request("POST", path, body, {"Content-Encoding": "gzip"} if status == 413 else {})
    assert answer[0] == status
    assert cause in json.loads(answer[1])["message"]
    assert not [name for name in daemon.streams() if "none" in name]


def test_a_bucket_cannot_name_a_place_outside_the_store(daemon):
    assert daemon.request("POST", "/api/v2/write?bucket=../../x.smd", b"a v=1")[0] == 204
    assert daemon.read("influx/%2E./%2E./x%2Esmd/precision=ns") == b"a v=1"


def test_each_kind_of_credentials_is_checked(tmp_path):
    """The listener stays on loopback, and is made to count as one that others can reach."""
    (tmp_path / "sitecustomize.py").write_text(
        "from streamd.daemon.config import local, addresses\n"
        "addresses.Address.is_local = False\nlocal.Http._check = lambda self: None\n"
    )
    with Daemon(tmp_path, HTTP + ZSTD, env={"PYTHONPATH": str(tmp_path)}) as daemon:
        daemon.start()
        for token, status in [("wrong", 401), (daemon.token, 204)]:
            basic = base64.b64encode(f"user:{token}".encode()).decode()
            for header in (f"Token {token}", f"Token user:{token}", f"Bearer {token}", f"Basic {basic}"):
                answer = daemon.request(
                    "POST", "/api/v2/write?bucket=b", b"a v=1\n", {"Authorization": header}
                )
                assert answer[0] == status
            assert daemon.request("POST", f"/write?db=b&u=user&p={token}", b"a v=1\n")[0] == status
        assert daemon.request("POST", "/write?db=b", b"a v=1\n", {"Authorization": "Basic é"})[0] == 401
        assert daemon.request("GET", f"/v1/status?p={daemon.token}")[0] == 401
        assert daemon.request("HEAD", "/ping")[0] == 204
        assert daemon.read("influx/b/precision=ns") == b"a v=1\n" * 5


VALID = [
    b"m v=1\n",
    b"m v=-1.5e+10,w=.5,x=1.,y=-7i,z=7u -17\r\n",
    b"m a=t,b=TRUE,c=False,d=f\n",
    b"  m,k=v  v=1   17  \n",
    b"a\\ b\\,c,k\\=1=v\\ 2,path=C:\\dir f\\ g=1\n",
    b'm,quote=" s="a\\"b\\\\",t="x\ny v=1\n" 17\n',
    b"# a comment\n",
    b"\n",
    "température,pièce=séjour °C=21".encode(),
]
INVALID = [b"m", b"m 17", b"m v=", b"m v=1,", b"m,k v=1", b"m,k= v=1", b"m v=1.5i", b'm v="a', b"m v=1 1.5"]


def test_the_grammar():
    assert split_points(b"".join(VALID)) == VALID
    assert [run.is_valid for run in runs_in(b"".join(VALID), "ns")] == [True]
    for line in INVALID:
        runs = runs_in(b"m v=1\n%s\nm v=2\n" % line, "ns")
        assert [run.is_valid for run in runs] == [True, False, True], line
