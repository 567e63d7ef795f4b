"""The standard services beside ours: reflection and health checks."""

from __future__ import annotations

from collections.abc import Iterable

import grpc
from google.protobuf import timestamp_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from state_store_server.proto import blockdb_pb2 as pb


def describe(server: grpc.Server, checks: health.HealthServicer) -> None:
    """Add both to a server."""
    names = [service.full_name for service in pb.DESCRIPTOR.services_by_name.values()]
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    pool = DescriptorPool()
    for module in timestamp_pb2, health_pb2, reflection_pb2, pb:
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        _add_json_names(file.message_type)
        pool.Add(file)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server, pool
    )


def _add_json_names(messages: Iterable[DescriptorProto]) -> None:
    """Python's stubs leave them out, and grpcurl would print `job_id` where JSON has `jobId`."""
    for message in messages:
        _add_json_names(message.nested_type)
        for field in message.field:
            first, *rest = field.name.split("_")
            field.json_name = first + "".join(map(str.capitalize, rest))
