"""A list of pod messages as columns, without a step of Python for each value.

On the wire, a list of messages is one field many times over. Where a schema has a single message in that place,
protobuf merges them all into it, and appends to each of its fields that is a list. Such a schema is derived here.
"""

import math
from typing import Any

import numpy as np
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from elbowroom.backend.pod_readings import POD_ROWS, Floats
from elbowroom.v1 import reading_pb2


def pod_columns(message: reading_pb2.PodReadings) -> tuple[list[str], Floats, list[str]]:
    """The UIDs, the numbers as (signals, pods), and the traffic sources if any pod has one.

    NaN stands for an absent number, so a NaN that was sent becomes infinite.
    """
    message.DiscardUnknownFields()  # one with a known number and another type would pass for a packed list
    pods, count = message.readings, len(message.readings)
    merged = _Merged.FromString(message.SerializeToString()).readings
    columns = {field.name: values[:] for field, values in merged.ListFields()}
    uids, sources = columns.pop("uid", []), columns.pop("memory_traffic_source", [])
    if len(uids) != count:
        uids = [pod.uid for pod in pods]
    if 0 < len(sources) < count:
        sources = [pod.memory_traffic_source for pod in pods]
    numbers = np.full((len(POD_ROWS), count), np.nan)
    for name, values in columns.items():
        where = slice(None) if len(values) == count else [at for at, pod in enumerate(pods) if pod.HasField(name)]
        has_nan = math.isnan(sum(values))
        numbers[POD_ROWS[name], where] = np.nan_to_num(values, nan=np.inf) if has_nan else values
    return uids, numbers, sources


def _merged_type() -> Any:
    file = FileDescriptorProto(name="pod_columns.proto", syntax="proto3")
    columns = file.message_type.add(name="Columns")
    for field in reading_pb2.PodReading.DESCRIPTOR.fields:
        columns.field.add(name=field.name, number=field.number, type=field.type, label=Field.LABEL_REPEATED)
    number = reading_pb2.PodReadings.READINGS_FIELD_NUMBER
    file.message_type.add(name="Merged").field.add(name="readings", number=number, type_name=".Columns")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Merged"))


_Merged = _merged_type()
