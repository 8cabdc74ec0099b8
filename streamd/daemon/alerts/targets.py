"""Where alerts go. A target's `send` returns once it has them, and raises an `OSError` if it may not."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import UTC, datetime

import anyio
import msgspec

from streamd.daemon.config.alerts import AlertTopic, Webhook
from streamd.daemon.monitoring.health import log
from streamd.protocol import Alert

Send = Callable[[Sequence[Alert]], Awaitable[None]]

_TIMEOUT_SECONDS = 10
_FAULTS_OF_THE_ALERT = (400, 413, 422)


def _as_json(alert: Alert) -> bytes:
    return msgspec.json.encode(
        msgspec.structs.asdict(alert) | {"time": datetime.fromtimestamp(alert.time, UTC)}
    )


@contextlib.asynccontextmanager
async def webhook(config: Webhook) -> AsyncIterator[Send]:
    import httpx  # it is slow to import

    headers = {"Content-Type": "application/json"}
    if token := config.token():
        headers["Authorization"] = f"Bearer {token}"

    async def send(alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            try:
                with anyio.fail_after(_TIMEOUT_SECONDS):
                    async with client.stream("POST", config.url, content=_as_json(alert)) as response:
                        async for _ in response.aiter_raw():  # so that the connection can be used again
                            pass
            except (httpx.HTTPError, TimeoutError) as error:
                raise ConnectionError(str(error) or type(error).__name__) from error
            if response.status_code in _FAULTS_OF_THE_ALERT:  # it would hold up all later ones
                log.error("alert refused", subject=config.label, id=alert.id, status=response.status_code)
            elif not response.is_success:
                raise ConnectionError(f"it answered {response.status_code}")

    transport = httpx.AsyncHTTPTransport(verify=config.tls_context() or False)  # False is for plain HTTP
    async with httpx.AsyncClient(transport=transport, headers=headers, timeout=None) as client:
        yield send


@contextlib.asynccontextmanager
async def mqtt_topic(config: AlertTopic) -> AsyncIterator[Send]:
    async def send(alerts: Sequence[Alert]) -> None:
        await anyio.to_thread.run_sync(_publish, config, alerts, abandon_on_cancel=True)

    yield send


def _publish(config: AlertTopic, alerts: Sequence[Alert]) -> None:
    """At QoS 1, on a connection of its own, as alerts are rare."""
    from paho.mqtt import client as paho
    from paho.mqtt.enums import CallbackAPIVersion

    client, deadline = paho.Client(CallbackAPIVersion.VERSION2), time.monotonic() + _TIMEOUT_SECONDS

    def run_until(is_done: Callable[[], bool]) -> None:
        while not is_done():
            if failure := client.loop(0.5):
                raise ConnectionError(paho.error_string(failure))
            if time.monotonic() > deadline:
                raise TimeoutError("it does not answer")

    client.username_pw_set(config.username, config.password())
    if tls := config.tls_context():
        client.tls_set_context(tls)
    client.connect(config.address.host, config.address.port, _TIMEOUT_SECONDS)
    try:
        run_until(client.is_connected)
        sent = [client.publish(config.topic, _as_json(alert), qos=1) for alert in alerts]
        run_until(
            lambda: all(message.rc == paho.MQTT_ERR_SUCCESS and message.is_published() for message in sent)
        )
    finally:
        client.disconnect()
