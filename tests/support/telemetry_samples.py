"""The messages of a gateway's mix of devices, made with the libraries that such devices use.

`payloads("cbor", 100)` gives one kind, and `mix(1200)` twenty minutes of all. The readings are random walks,
or real ones if the corpus folder is passed.
"""

import base64
import csv
import datetime
import functools
import json
import random
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cbor2
import msgpack
from cayennelpp import LppFrame
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

START = 1_930_000_000


class Column(NamedTuple):
    position: int  # in the corpus file
    level: float
    step: float
    decimals: int


TABLES = {
    "room_occupancy.csv": {
        "temperature": Column(2, 22, 0.02, 2),
        "humidity": Column(3, 35, 0.05, 2),
        "light": Column(4, 400, 3, 1),
        "co2": Column(5, 700, 4, 1),
    },
    "power_household.csv": {
        "kilowatts": Column(3, 1.5, 0.03, 3),
        "kilovars": Column(4, 0.3, 0.004, 3),
        "voltage": Column(5, 241, 0.4, 2),
        "current": Column(6, 6, 0.1, 1),
    },
    "pump_skab.csv": {
        "vibration": Column(1, 0.2, 0.001, 6),
        "current": Column(3, 2.3, 0.05, 5),
        "pressure": Column(4, 0.4, 0.02, 6),
        "temperature": Column(5, 90, 0.08, 4),
        "voltage": Column(7, 230, 1, 3),
        "flow": Column(8, 122, 0.2, 3),
    },
}
ROOM, METER, PUMP = TABLES


class Moment(NamedTuple):
    """What a device knows when it reports."""

    count: int
    time: float
    readings: dict[str, float]
    energy: float  # a meter's total so far, in kWh
    dice: random.Random

    @property
    def date(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.time, datetime.UTC).replace(tzinfo=None)

    @property
    def milliseconds(self) -> int:
        return int(self.time * 1000)


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _like_javascript(value: float, decimals: int) -> float:
    rounded = round(value, decimals)
    return int(rounded) if rounded == int(rounded) else rounded


def _zigbee_climate(now: Moment) -> bytes:
    return _json(
        {
            "battery": 97 - now.count // 50_000,
            "humidity": _like_javascript(now.readings["humidity"], 2),
            "illuminance": round(now.readings["light"]),
            "linkquality": now.dice.choice([105, 109, 109, 109, 112, 112, 116]),
            "temperature": _like_javascript(now.readings["temperature"], 2),
            "voltage": 2995,
        }
    )


def _zigbee_plug(now: Moment) -> bytes:
    return _json(
        {
            "child_lock": "UNLOCK",
            "current": _like_javascript(now.readings["current"], 2),
            "energy": _like_javascript(now.energy, 2),
            "indicator_mode": "off/on",
            "last_seen": now.date.isoformat(timespec="milliseconds") + "Z",
            "linkquality": now.dice.choice([72, 76, 76, 80, 80, 83]),
            "power": round(now.readings["kilowatts"] * 1000),
            "power_outage_memory": "restore",
            "state": "ON",
            "update": {"installed_version": 192, "latest_version": 192, "state": "idle"},
            "voltage": round(now.readings["voltage"]),
        }
    )


def _tasmota(now: Moment) -> bytes:
    watts, reactive = now.readings["kilowatts"] * 1000, now.readings["kilovars"] * 1000
    apparent = max(1, (watts**2 + reactive**2) ** 0.5)
    return (
        f'{{"Time":"{now.date:%Y-%m-%dT%H:%M:%S}","ENERGY":{{"TotalStartTime":"2030-11-04T18:21:07",'
        f'"Total":{now.energy:.3f},"Yesterday":9.214,"Today":{now.energy - 409:.3f},"Period":0,'
        f'"Power":{watts:.0f},"ApparentPower":{apparent:.0f},"ReactivePower":{reactive:.0f},'
        f'"Factor":{watts / apparent:.2f},"Voltage":{now.readings["voltage"]:.0f},'
        f'"Current":{now.readings["current"]:.3f}}}}}'
    ).encode()


def _number(now: Moment) -> bytes:
    return b"%.2f" % now.readings["temperature"]


def _state(now: Moment) -> bytes:
    return b"ON" if now.readings["kilowatts"] > 2 else b"OFF"


def _line_protocol(now: Moment) -> bytes:
    fields = ",".join(f"{name}={value}" for name, value in now.readings.items())
    return f"pump,host=gateway-3,site=north\\ hall {fields} {round(now.time) * 10**9}".encode()


@functools.cache
def sparkplug_payload_class() -> type:
    """The fields of Sparkplug B's `Payload` that plain metrics use."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    metric, payload = schema.message_type.add(name="Metric"), schema.message_type.add(name="Payload")
    for message, name, number, kind in [
        (metric, "name", 1, field.TYPE_STRING),
        (metric, "alias", 2, field.TYPE_UINT64),
        (metric, "timestamp", 3, field.TYPE_UINT64),
        (metric, "datatype", 4, field.TYPE_UINT32),
        (metric, "int_value", 10, field.TYPE_UINT32),
        (metric, "long_value", 11, field.TYPE_UINT64),
        (metric, "float_value", 12, field.TYPE_FLOAT),
        (metric, "double_value", 13, field.TYPE_DOUBLE),
        (metric, "boolean_value", 14, field.TYPE_BOOL),
        (metric, "string_value", 15, field.TYPE_STRING),
        (payload, "timestamp", 1, field.TYPE_UINT64),
        (payload, "seq", 3, field.TYPE_UINT64),
    ]:
        message.field.add(name=name, number=number, type=kind)
    payload.field.add(name="metrics", number=2, type_name="Metric", label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


def _sparkplug(now: Moment) -> bytes:
    int32, float32, boolean = 3, 9, 11  # Sparkplug's data types
    payload = sparkplug_payload_class()(timestamp=now.milliseconds, seq=now.count % 256)
    add = functools.partial(payload.metrics.add, timestamp=now.milliseconds)
    for name, value in now.readings.items():
        add(name=f"Pump/{name.title()}", datatype=float32, float_value=value)
    add(name="Pump/Strokes", datatype=int32, int_value=81_000 + 2 * now.count)
    if not now.count % 30:  # reported by exception
        add(name="Pump/Running", datatype=boolean, boolean_value=True)
    return payload.SerializeToString()


def _cbor(now: Moment) -> bytes:
    """SenML, whose keys are small integers: base name, base time, name, unit and value."""
    units = {"temperature": "Cel", "humidity": "%RH", "light": "lx", "co2": "ppm"}
    pack = [{0: name, 1: units[name], 2: round(value, 2)} for name, value in now.readings.items()]
    return cbor2.dumps([{-2: "urn:dev:mac:0024befffe804ff1:", -3: int(now.time)} | pack[0], *pack[1:]])


def _msgpack(now: Moment) -> bytes:
    return msgpack.packb({"id": "meter-17", "ts": now.milliseconds, "seq": now.count, **now.readings})


def _modbus(now: Moment) -> bytes:
    """An RTU answer with its CRC: scaled integers, a 32-bit counter and a float over two registers."""
    data = struct.pack(
        ">HHHHIf",
        round(now.readings["voltage"] * 10),
        round(now.readings["current"] * 100),
        round(now.readings["kilowatts"] * 1000),
        round(now.readings["kilovars"] * 1000),
        int(now.energy * 1000),
        now.readings["voltage"],
    )
    frame, crc = bytes([7, 4, len(data)]) + data, 0xFFFF  # unit 7 gives its input registers
    for byte in frame:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return frame + crc.to_bytes(2, "little")


def _cayenne(now: Moment) -> bytes:
    """What a LoRaWAN device sends, in Cayenne's Low Power Payload."""
    frame = LppFrame()
    frame.add_temperature(1, now.readings["temperature"])
    frame.add_humidity(2, now.readings["humidity"])
    frame.add_luminosity(3, now.readings["light"])
    frame.add_voltage(4, 3.31)
    return bytes(frame)


def _lorawan(now: Moment) -> bytes:
    """The same, as The Things Stack publishes an uplink."""
    dice, rssi = now.dice, round(now.dice.gauss(-87, 2))

    def after(seconds: float) -> str:
        date = now.date + datetime.timedelta(seconds=seconds * dice.uniform(1, 1.1))
        return f"{date.isoformat(timespec='microseconds')}{dice.randrange(1000):03}Z"

    ulid = now.milliseconds << 80 | dice.getrandbits(80)
    correlation = "".join("0123456789ABCDEFGHJKMNPQRSTVWXYZ"[ulid >> at & 31] for at in range(125, -1, -5))
    counter = int(now.time * 1e6) % (1 << 32)
    return _json(
        {
            "end_device_ids": {
                "device_id": "office-2",
                "application_ids": {"application_id": "campus"},
                "dev_eui": "70B3D57ED005A1C4",
                "dev_addr": "260B4F19",
            },
            "correlation_ids": [f"gs:uplink:{correlation}"],
            "received_at": after(0.21),
            "uplink_message": {
                "f_port": 1,
                "f_cnt": 4100 + now.count,
                "frm_payload": base64.b64encode(_cayenne(now)).decode(),
                "decoded_payload": {
                    "luminosity_3": int(now.readings["light"]),
                    "relative_humidity_2": _like_javascript(int(now.readings["humidity"] * 2) / 2, 1),
                    "temperature_1": _like_javascript(int(now.readings["temperature"] * 10) / 10, 1),
                },
                "rx_metadata": [
                    {
                        "gateway_ids": {"gateway_id": "roof", "eui": "B827EBFFFE61C2D8"},
                        "timestamp": counter,
                        "rssi": rssi,
                        "channel_rssi": rssi,
                        "snr": _like_javascript(round(dice.gauss(8, 1) * 4) / 4, 2),
                    }
                ],
                "settings": {
                    "data_rate": {"lora": {"bandwidth": 125000, "spreading_factor": 7, "coding_rate": "4/5"}},
                    "frequency": str(867_100_000 + 200_000 * dice.randrange(8)),
                    "timestamp": counter,
                },
                "received_at": after(0.003),
                "consumed_airtime": "0.066816s",
            },
        }
    )


class Kind(NamedTuple):
    topic: str
    table: str
    encode: Callable[[Moment], bytes]
    period: float = 1


KINDS = {
    "zigbee_climate": Kind("zigbee2mqtt/office_climate", ROOM, _zigbee_climate),
    "zigbee_plug": Kind("zigbee2mqtt/kitchen_plug", METER, _zigbee_plug),
    "tasmota": Kind("tele/boiler/SENSOR", METER, _tasmota),
    "number": Kind("home/hall/temperature", ROOM, _number),
    "state": Kind("stat/boiler/POWER", METER, _state, period=15),
    "line_protocol": Kind("telegraf/gateway-3/pump", PUMP, _line_protocol),
    "sparkplug": Kind("spBv1.0/plant/DDATA/edge-1/pump", PUMP, _sparkplug),
    "cbor": Kind("senml/lab", ROOM, _cbor),
    "msgpack": Kind("meters/17", METER, _msgpack),
    "modbus": Kind("modbus/7/input", METER, _modbus),
    "cayenne": Kind("lora/office-2/payload", ROOM, _cayenne),
    "lorawan": Kind("v3/campus/devices/office-2/up", ROOM, _lorawan),
}


def _readings(table: str, count: int, dice: random.Random, corpus: Path | None) -> list[dict[str, float]]:
    columns = TABLES[table]
    if corpus is not None:
        rows = list(csv.reader((corpus / "sensor" / table).read_text().replace(";", ",").splitlines()[1:]))
        first = dice.randrange(max(1, len(rows) - count))
        stretch = (rows[(first + number) % len(rows)] for number in range(count))
        return [{name: float(row[column.position]) for name, column in columns.items()} for row in stretch]
    walk = [{name: column.level for name, column in columns.items()}]
    for _ in range(count):
        walk.append(
            {
                name: round(abs(dice.gauss(value + (level - value) / 500, step)), decimals)
                for (name, value), (_, level, step, decimals) in zip(
                    walk[-1].items(), columns.values(), strict=True
                )
            }
        )
    return walk[1:]


def timed_payloads(
    kind: str, count: int, corpus: Path | None = None, seed: int = 0
) -> list[tuple[float, bytes]]:
    """Each with the time at which it is sent. A device's timer is a few milliseconds off."""
    _, table, encode, period = KINDS[kind]
    dice = random.Random(f"{kind} {seed}")
    phase, energy, messages = dice.uniform(0.05, 0.4), 412.0, []
    for number, readings in enumerate(_readings(table, count, dice, corpus)):
        time = START + phase + number * period + dice.gauss(0, 0.002)
        energy += readings.get("kilowatts", 0) * period / 3600
        messages.append((time, encode(Moment(number, time, readings, energy, dice))))
    return messages


def payloads(kind: str, count: int, corpus: Path | None = None, seed: int = 0) -> list[bytes]:
    return [payload for _, payload in timed_payloads(kind, count, corpus, seed)]


def mix(seconds: float, corpus: Path | None = None, seed: int = 0) -> list[tuple[float, str, bytes]]:
    """The time, topic and payload of every kind's messages, in the order of their times."""
    return sorted(
        (time, kind.topic, payload)
        for name, kind in KINDS.items()
        for time, payload in timed_payloads(name, int(seconds / kind.period), corpus, seed)
    )
