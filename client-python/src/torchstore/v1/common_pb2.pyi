from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ErrorCode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ERROR_CODE_UNSPECIFIED: _ClassVar[ErrorCode]
    INVALID_INPUT: _ClassVar[ErrorCode]
    KEY_NOT_FOUND: _ClassVar[ErrorCode]
    STORE_FULL: _ClassVar[ErrorCode]
    UNAVAILABLE: _ClassVar[ErrorCode]
    VERSION_EVICTED: _ClassVar[ErrorCode]
    VERSION_LOST: _ClassVar[ErrorCode]
    PUT_ABORTED: _ClassVar[ErrorCode]
    DEADLINE_EXCEEDED: _ClassVar[ErrorCode]
    STORE_REPLACED: _ClassVar[ErrorCode]
    TRANSPORT_UNAVAILABLE: _ClassVar[ErrorCode]
    BLOB_MISSING: _ClassVar[ErrorCode]
    ACCESS_DENIED: _ClassVar[ErrorCode]
    TOKEN_TOO_WEAK: _ClassVar[ErrorCode]
    SUPERSEDED: _ClassVar[ErrorCode]
ERROR_CODE_UNSPECIFIED: ErrorCode
INVALID_INPUT: ErrorCode
KEY_NOT_FOUND: ErrorCode
STORE_FULL: ErrorCode
UNAVAILABLE: ErrorCode
VERSION_EVICTED: ErrorCode
VERSION_LOST: ErrorCode
PUT_ABORTED: ErrorCode
DEADLINE_EXCEEDED: ErrorCode
STORE_REPLACED: ErrorCode
TRANSPORT_UNAVAILABLE: ErrorCode
BLOB_MISSING: ErrorCode
ACCESS_DENIED: ErrorCode
TOKEN_TOO_WEAK: ErrorCode
SUPERSEDED: ErrorCode

class Failure(_message.Message):
    __slots__ = ("code", "patience_millis")
    CODE_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_MILLIS_FIELD_NUMBER: _ClassVar[int]
    code: ErrorCode
    patience_millis: int
    def __init__(self, code: _Optional[_Union[ErrorCode, str]] = ..., patience_millis: _Optional[int] = ...) -> None: ...

class Key(_message.Message):
    __slots__ = ("space", "name")
    SPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    space: str
    name: str
    def __init__(self, space: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class VolumeRef(_message.Message):
    __slots__ = ("id", "incarnation")
    ID_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    id: str
    incarnation: int
    def __init__(self, id: _Optional[str] = ..., incarnation: _Optional[int] = ...) -> None: ...

class VolumeInfo(_message.Message):
    __slots__ = ("ref", "address", "node", "socket_path", "pools", "has_rdma", "offer", "away")
    REF_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    SOCKET_PATH_FIELD_NUMBER: _ClassVar[int]
    POOLS_FIELD_NUMBER: _ClassVar[int]
    HAS_RDMA_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    AWAY_FIELD_NUMBER: _ClassVar[int]
    ref: VolumeRef
    address: str
    node: str
    socket_path: str
    pools: _containers.RepeatedCompositeFieldContainer[PoolInfo]
    has_rdma: bool
    offer: bytes
    away: bool
    def __init__(self, ref: _Optional[_Union[VolumeRef, _Mapping]] = ..., address: _Optional[str] = ..., node: _Optional[str] = ..., socket_path: _Optional[str] = ..., pools: _Optional[_Iterable[_Union[PoolInfo, _Mapping]]] = ..., has_rdma: _Optional[bool] = ..., offer: _Optional[bytes] = ..., away: _Optional[bool] = ...) -> None: ...

class PoolInfo(_message.Message):
    __slots__ = ("gpu", "capacity_bytes", "disk_bytes")
    GPU_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    gpu: str
    capacity_bytes: int
    disk_bytes: int
    def __init__(self, gpu: _Optional[str] = ..., capacity_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ...) -> None: ...

class Checksums(_message.Message):
    __slots__ = ("omitted", "values")
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    omitted: bytes
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, omitted: _Optional[bytes] = ..., values: _Optional[_Iterable[int]] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("node", "box", "checksum")
    NODE_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    node: int
    box: int
    checksum: int
    def __init__(self, node: _Optional[int] = ..., box: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
