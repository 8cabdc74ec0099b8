"""A real S3 server on loopback."""

import contextlib
import http.client
import os
import subprocess
from pathlib import Path
from typing import Self

from obstore.store import S3Store

from harness import free_port, wait_for

BUCKET = "archives"
KEY_ID = "the-test-key-id"
SECRET = "the-test-secret"


class S3Server:
    """MinIO, with one empty bucket. It can be killed, and started again with what it had."""

    def __init__(self, folder: Path, program: str = "minio") -> None:
        self.port = free_port()
        self._command = [program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", folder]
        self._command += ["--certs-dir", folder.with_name("certs")]
        (folder / BUCKET).mkdir(parents=True)
        self.objects = S3Store(
            BUCKET,
            endpoint=f"http://127.0.0.1:{self.port}",
            access_key_id=KEY_ID,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
        )

    def env(self, port: int | None = None) -> dict[str, str]:
        """With both keys and the endpoint given, a client never looks beyond this machine."""
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "NO_PROXY": "127.0.0.1",
        }

    def keys(self, prefix: str) -> list[str]:
        return sorted(
            found["path"].removeprefix(prefix + "/") for found in self.objects.list(prefix).collect()
        )

    def start(self) -> Self:
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
        env = os.environ | {f"MINIO_{key}": value for key, value in settings.items()}
        self._process = subprocess.Popen(
            self._command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_for(self._is_ready, "the S3 server", timeout=120, pause=0.1)
        return self

    def _is_ready(self) -> bool:
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with contextlib.suppress(OSError), contextlib.closing(client):
            client.request("GET", "/minio/health/cluster")
            return client.getresponse().status == 200
        return False

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
