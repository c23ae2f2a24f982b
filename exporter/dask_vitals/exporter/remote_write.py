"""The body of a request in Prometheus's remote write 1.0: a protobuf message, compressed with Snappy."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import cramjam
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from dask_vitals.model import MiB

Series = tuple[tuple[str, str], ...]  # Sorted labels, with the metric's name as __name__.
Value = float | None  # None marks a series as stale.

HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "User-Agent": "dask-vitals/2",  # Since then, samples bear the receiver's time.
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
MOST_BYTES = 16 * MiB  # Of a request, compressed or not.
_STALE_BITS = 0x7FF0000000000002
_DOUBLE, _BITS = struct.Struct("<d"), struct.Struct("<Q")


def _request_type() -> Any:
    """Described here, since generated code would tie users to one release of protobuf."""
    field = descriptor_pb2.FieldDescriptorProto
    messages: dict[str, dict[str, Any]] = {
        "Label": {"name": field.TYPE_STRING, "value": field.TYPE_STRING},
        # A double has the same form on the wire. As bits, the NaN that marks staleness stays exact.
        "Sample": {"bits": field.TYPE_FIXED64, "timestamp": field.TYPE_INT64},
        "TimeSeries": {"labels": "Label", "samples": "Sample"},
        "WriteRequest": {"timeseries": "TimeSeries"},
    }
    file = descriptor_pb2.FileDescriptorProto(name="remote.proto", syntax="proto3")
    for name, fields in messages.items():
        add = file.message_type.add(name=name).field.add
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            if isinstance(kind, str):
                add(name=field_name, number=number, type_name=kind, type=field.TYPE_MESSAGE, label=field.LABEL_REPEATED)
            else:
                add(name=field_name, number=number, type=kind, label=field.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("WriteRequest"))


_WriteRequest = _request_type()


def encode(samples: Iterable[tuple[Series, Value]], milliseconds: int) -> bytes:
    request = _WriteRequest()
    for labels, value in samples:
        series = request.timeseries.add()
        for name, text in labels:
            series.labels.add(name=name, value=text)
        bits = _STALE_BITS if value is None else _BITS.unpack(_DOUBLE.pack(value))[0]
        series.samples.add(bits=bits, timestamp=milliseconds)
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))


def with_time(body: bytes, milliseconds: int) -> bytes:
    """A body that ``encode`` made, with another time on its samples."""
    request = _WriteRequest.FromString(bytes(cramjam.snappy.decompress_raw(body)))
    for series in request.timeseries:
        series.samples[0].timestamp = milliseconds
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))


def decode(body: bytes) -> Iterator[tuple[Series, Value, int]]:
    """Each sample with its time in milliseconds. Raises ValueError for a body that is wrong or too large."""
    try:
        if cramjam.snappy.decompress_raw_len(body) > MOST_BYTES:
            raise ValueError(f"it inflates to more than the limit of {MOST_BYTES // MiB} MiB")
        request = _WriteRequest.FromString(bytes(cramjam.snappy.decompress_raw(body)))
    except (cramjam.DecompressionError, message.DecodeError):
        raise ValueError("it is not in the format of remote write 1.0") from None
    for series in request.timeseries:
        labels = tuple([(label.name, label.value) for label in series.labels])
        for sample in series.samples:
            value = None if sample.bits == _STALE_BITS else _DOUBLE.unpack(_BITS.pack(sample.bits))[0]
            yield labels, value, sample.timestamp
