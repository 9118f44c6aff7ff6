from torchstore.v1 import common_pb2 as _common_pb2
from torchstore.v1 import controller_pb2 as _controller_pb2
from torchstore.v1 import report_pb2 as _report_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Hello(_message.Message):
    __slots__ = ("client_id", "for_calls", "token", "heeds_recalls")
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    FOR_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    HEEDS_RECALLS_FIELD_NUMBER: _ClassVar[int]
    client_id: str
    for_calls: bool
    token: str
    heeds_recalls: bool
    def __init__(self, client_id: _Optional[str] = ..., for_calls: _Optional[bool] = ..., token: _Optional[str] = ..., heeds_recalls: _Optional[bool] = ...) -> None: ...

class LocalCall(_message.Message):
    __slots__ = ("method", "request", "timeout_millis", "token")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    method: str
    request: bytes
    timeout_millis: int
    token: str
    def __init__(self, method: _Optional[str] = ..., request: _Optional[bytes] = ..., timeout_millis: _Optional[int] = ..., token: _Optional[str] = ...) -> None: ...

class LocalReply(_message.Message):
    __slots__ = ("reply", "status", "description", "failure", "too_large")
    REPLY_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    TOO_LARGE_FIELD_NUMBER: _ClassVar[int]
    reply: bytes
    status: int
    description: str
    failure: _common_pb2.Failure
    too_large: bool
    def __init__(self, reply: _Optional[bytes] = ..., status: _Optional[int] = ..., description: _Optional[str] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., too_large: _Optional[bool] = ...) -> None: ...

class Caller(_message.Message):
    __slots__ = ("volume", "client_id", "local", "process")
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    volume: _common_pb2.VolumeRef
    client_id: str
    local: bool
    process: str
    def __init__(self, volume: _Optional[_Union[_common_pb2.VolumeRef, _Mapping]] = ..., client_id: _Optional[str] = ..., local: _Optional[bool] = ..., process: _Optional[str] = ...) -> None: ...

class Leaseholder(_message.Message):
    __slots__ = ("id", "process", "role", "state", "purposes", "held_bytes", "uncounted_bytes", "holding_millis", "silent_millis")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Leaseholder.State]
        HOLDING: _ClassVar[Leaseholder.State]
        ENDING: _ClassVar[Leaseholder.State]
        LINGERING: _ClassVar[Leaseholder.State]
    STATE_UNSPECIFIED: Leaseholder.State
    HOLDING: Leaseholder.State
    ENDING: Leaseholder.State
    LINGERING: Leaseholder.State
    ID_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PURPOSES_FIELD_NUMBER: _ClassVar[int]
    HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
    UNCOUNTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    HOLDING_MILLIS_FIELD_NUMBER: _ClassVar[int]
    SILENT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    id: str
    process: str
    role: str
    state: Leaseholder.State
    purposes: _containers.RepeatedScalarFieldContainer[str]
    held_bytes: int
    uncounted_bytes: int
    holding_millis: int
    silent_millis: int
    def __init__(self, id: _Optional[str] = ..., process: _Optional[str] = ..., role: _Optional[str] = ..., state: _Optional[_Union[Leaseholder.State, str]] = ..., purposes: _Optional[_Iterable[str]] = ..., held_bytes: _Optional[int] = ..., uncounted_bytes: _Optional[int] = ..., holding_millis: _Optional[int] = ..., silent_millis: _Optional[int] = ...) -> None: ...

class Leaseholders(_message.Message):
    __slots__ = ("holders",)
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    holders: _containers.RepeatedCompositeFieldContainer[Leaseholder]
    def __init__(self, holders: _Optional[_Iterable[_Union[Leaseholder, _Mapping]]] = ...) -> None: ...

class EndLeasesRequest(_message.Message):
    __slots__ = ("volume", "holder")
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    volume: _common_pb2.VolumeRef
    holder: str
    def __init__(self, volume: _Optional[_Union[_common_pb2.VolumeRef, _Mapping]] = ..., holder: _Optional[str] = ...) -> None: ...

class LeaseRef(_message.Message):
    __slots__ = ("caller", "id")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    id: int
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., id: _Optional[int] = ...) -> None: ...

class ReserveRequest(_message.Message):
    __slots__ = ("lease", "piece", "size_bytes", "gpu", "after_order", "wait_millis", "writer_gpu", "series")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    AFTER_ORDER_FIELD_NUMBER: _ClassVar[int]
    WAIT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    WRITER_GPU_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    piece: int
    size_bytes: int
    gpu: str
    after_order: int
    wait_millis: int
    writer_gpu: str
    series: int
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., piece: _Optional[int] = ..., size_bytes: _Optional[int] = ..., gpu: _Optional[str] = ..., after_order: _Optional[int] = ..., wait_millis: _Optional[int] = ..., writer_gpu: _Optional[str] = ..., series: _Optional[int] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("piece", "gpu", "extents", "on_disk", "has_deltas")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    EXTENTS_FIELD_NUMBER: _ClassVar[int]
    ON_DISK_FIELD_NUMBER: _ClassVar[int]
    HAS_DELTAS_FIELD_NUMBER: _ClassVar[int]
    piece: int
    gpu: str
    extents: _containers.RepeatedCompositeFieldContainer[Extent]
    on_disk: bool
    has_deltas: bool
    def __init__(self, piece: _Optional[int] = ..., gpu: _Optional[str] = ..., extents: _Optional[_Iterable[_Union[Extent, _Mapping]]] = ..., on_disk: _Optional[bool] = ..., has_deltas: _Optional[bool] = ...) -> None: ...

class Extent(_message.Message):
    __slots__ = ("arena", "offset", "size_bytes")
    ARENA_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    arena: int
    offset: int
    size_bytes: int
    def __init__(self, arena: _Optional[int] = ..., offset: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class SealRequest(_message.Message):
    __slots__ = ("lease", "piece", "put_id", "samples", "durable", "checksums")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    PUT_ID_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    piece: int
    put_id: str
    samples: _containers.RepeatedCompositeFieldContainer[_common_pb2.Sample]
    durable: bool
    checksums: _common_pb2.Checksums
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., piece: _Optional[int] = ..., put_id: _Optional[str] = ..., samples: _Optional[_Iterable[_Union[_common_pb2.Sample, _Mapping]]] = ..., durable: _Optional[bool] = ..., checksums: _Optional[_Union[_common_pb2.Checksums, _Mapping]] = ...) -> None: ...

class StoreRequest(_message.Message):
    __slots__ = ("reserve", "seal", "data")
    RESERVE_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    reserve: ReserveRequest
    seal: SealRequest
    data: bytes
    def __init__(self, reserve: _Optional[_Union[ReserveRequest, _Mapping]] = ..., seal: _Optional[_Union[SealRequest, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class PutRequest(_message.Message):
    __slots__ = ("volume", "sequence", "shared", "values")
    class Value(_message.Message):
        __slots__ = ("name", "layout", "object_bytes", "data", "size_bytes")
        NAME_FIELD_NUMBER: _ClassVar[int]
        LAYOUT_FIELD_NUMBER: _ClassVar[int]
        OBJECT_BYTES_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
        name: str
        layout: bytes
        object_bytes: int
        data: bytes
        size_bytes: int
        def __init__(self, name: _Optional[str] = ..., layout: _Optional[bytes] = ..., object_bytes: _Optional[int] = ..., data: _Optional[bytes] = ..., size_bytes: _Optional[int] = ...) -> None: ...
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    volume: _common_pb2.VolumeRef
    sequence: _controller_pb2.Sequence
    shared: _controller_pb2.OpenRequest
    values: _containers.RepeatedCompositeFieldContainer[PutRequest.Value]
    def __init__(self, volume: _Optional[_Union[_common_pb2.VolumeRef, _Mapping]] = ..., sequence: _Optional[_Union[_controller_pb2.Sequence, _Mapping]] = ..., shared: _Optional[_Union[_controller_pb2.OpenRequest, _Mapping]] = ..., values: _Optional[_Iterable[_Union[PutRequest.Value, _Mapping]]] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("volume", "keys")
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    volume: _common_pb2.VolumeRef
    keys: _controller_pb2.Keys
    def __init__(self, volume: _Optional[_Union[_common_pb2.VolumeRef, _Mapping]] = ..., keys: _Optional[_Union[_controller_pb2.Keys, _Mapping]] = ...) -> None: ...

class PrepareRequest(_message.Message):
    __slots__ = ("caller", "gpu", "series", "size_bytes", "pieces")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    gpu: str
    series: int
    size_bytes: int
    pieces: int
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., gpu: _Optional[str] = ..., series: _Optional[int] = ..., size_bytes: _Optional[int] = ..., pieces: _Optional[int] = ...) -> None: ...

class Prepared(_message.Message):
    __slots__ = ("arenas",)
    ARENAS_FIELD_NUMBER: _ClassVar[int]
    arenas: _containers.RepeatedCompositeFieldContainer[Extent]
    def __init__(self, arenas: _Optional[_Iterable[_Union[Extent, _Mapping]]] = ...) -> None: ...

class LeaseRequest(_message.Message):
    __slots__ = ("lease", "pieces", "open_ended", "inline", "may_stay_on_disk")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    OPEN_ENDED_FIELD_NUMBER: _ClassVar[int]
    INLINE_FIELD_NUMBER: _ClassVar[int]
    MAY_STAY_ON_DISK_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    pieces: _containers.RepeatedScalarFieldContainer[int]
    open_ended: bool
    inline: bool
    may_stay_on_disk: bool
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., pieces: _Optional[_Iterable[int]] = ..., open_ended: _Optional[bool] = ..., inline: _Optional[bool] = ..., may_stay_on_disk: _Optional[bool] = ...) -> None: ...

class LeaseReply(_message.Message):
    __slots__ = ("grants", "data")
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    grants: _containers.RepeatedCompositeFieldContainer[Grant]
    data: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, grants: _Optional[_Iterable[_Union[Grant, _Mapping]]] = ..., data: _Optional[_Iterable[bytes]] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("lease", "pieces", "open_ended", "wait_millis", "key")
    class Wanted(_message.Message):
        __slots__ = ("piece", "layout", "size_bytes", "wanted_bytes", "relayed")
        PIECE_FIELD_NUMBER: _ClassVar[int]
        LAYOUT_FIELD_NUMBER: _ClassVar[int]
        SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
        WANTED_BYTES_FIELD_NUMBER: _ClassVar[int]
        RELAYED_FIELD_NUMBER: _ClassVar[int]
        piece: int
        layout: bytes
        size_bytes: int
        wanted_bytes: int
        relayed: bool
        def __init__(self, piece: _Optional[int] = ..., layout: _Optional[bytes] = ..., size_bytes: _Optional[int] = ..., wanted_bytes: _Optional[int] = ..., relayed: _Optional[bool] = ...) -> None: ...
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    OPEN_ENDED_FIELD_NUMBER: _ClassVar[int]
    WAIT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    pieces: _containers.RepeatedCompositeFieldContainer[FetchRequest.Wanted]
    open_ended: bool
    wait_millis: int
    key: str
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., pieces: _Optional[_Iterable[_Union[FetchRequest.Wanted, _Mapping]]] = ..., open_ended: _Optional[bool] = ..., wait_millis: _Optional[int] = ..., key: _Optional[str] = ...) -> None: ...

class ConfirmRequest(_message.Message):
    __slots__ = ("lease", "transport", "size_bytes")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    transport: str
    size_bytes: int
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., transport: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class AttachRequest(_message.Message):
    __slots__ = ("caller", "arena", "transport", "takes_descriptors", "port")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ARENA_FIELD_NUMBER: _ClassVar[int]
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    TAKES_DESCRIPTORS_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    arena: int
    transport: str
    takes_descriptors: bool
    port: str
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., arena: _Optional[int] = ..., transport: _Optional[str] = ..., takes_descriptors: _Optional[bool] = ..., port: _Optional[str] = ...) -> None: ...

class Handle(_message.Message):
    __slots__ = ("transport", "data")
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    transport: str
    data: bytes
    def __init__(self, transport: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class Regions(_message.Message):
    __slots__ = ("offsets", "counts", "strides", "run_bytes")
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    RUN_BYTES_FIELD_NUMBER: _ClassVar[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    run_bytes: int
    def __init__(self, offsets: _Optional[_Iterable[int]] = ..., counts: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., run_bytes: _Optional[int] = ...) -> None: ...

class ChunkRequest(_message.Message):
    __slots__ = ("lease", "piece", "regions", "data")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    piece: int
    regions: _containers.RepeatedCompositeFieldContainer[Regions]
    data: bytes
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., piece: _Optional[int] = ..., regions: _Optional[_Iterable[_Union[Regions, _Mapping]]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class DeltaRequest(_message.Message):
    __slots__ = ("chunk", "base")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    chunk: ChunkRequest
    base: int
    def __init__(self, chunk: _Optional[_Union[ChunkRequest, _Mapping]] = ..., base: _Optional[int] = ...) -> None: ...

class Delta(_message.Message):
    __slots__ = ("data", "checksum", "refusal")
    DATA_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    checksum: int
    refusal: _report_pb2.WholeCause
    def __init__(self, data: _Optional[bytes] = ..., checksum: _Optional[int] = ..., refusal: _Optional[_Union[_report_pb2.WholeCause, str]] = ...) -> None: ...

class KeepBaseRequest(_message.Message):
    __slots__ = ("lease", "piece", "series")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    lease: LeaseRef
    piece: int
    series: bytes
    def __init__(self, lease: _Optional[_Union[LeaseRef, _Mapping]] = ..., piece: _Optional[int] = ..., series: _Optional[bytes] = ...) -> None: ...

class TransferRequest(_message.Message):
    __slots__ = ("chunk", "write", "remote")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    chunk: ChunkRequest
    write: bool
    remote: Handle
    def __init__(self, chunk: _Optional[_Union[ChunkRequest, _Mapping]] = ..., write: _Optional[bool] = ..., remote: _Optional[_Union[Handle, _Mapping]] = ...) -> None: ...
