from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class ShmHandle(_message.Message):
    __slots__ = ("id", "size_bytes", "read_only")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    id: int
    size_bytes: int
    read_only: bool
    def __init__(self, id: _Optional[int] = ..., size_bytes: _Optional[int] = ..., read_only: _Optional[bool] = ...) -> None: ...

class CudaIpcHandle(_message.Message):
    __slots__ = ("memory", "size_bytes", "gpu", "address", "chunk_bytes", "id")
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_BYTES_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    memory: bytes
    size_bytes: int
    gpu: str
    address: int
    chunk_bytes: _containers.RepeatedScalarFieldContainer[int]
    id: int
    def __init__(self, memory: _Optional[bytes] = ..., size_bytes: _Optional[int] = ..., gpu: _Optional[str] = ..., address: _Optional[int] = ..., chunk_bytes: _Optional[_Iterable[int]] = ..., id: _Optional[int] = ...) -> None: ...

class TcpHandle(_message.Message):
    __slots__ = ("host", "port", "secret", "tls", "certificate", "boot_id")
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    TLS_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    host: str
    port: int
    secret: bytes
    tls: bool
    certificate: bytes
    boot_id: str
    def __init__(self, host: _Optional[str] = ..., port: _Optional[int] = ..., secret: _Optional[bytes] = ..., tls: _Optional[bool] = ..., certificate: _Optional[bytes] = ..., boot_id: _Optional[str] = ...) -> None: ...

class UcxHandle(_message.Message):
    __slots__ = ("worker", "key", "address", "size_bytes", "ticket", "port", "version")
    WORKER_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    worker: bytes
    key: bytes
    address: int
    size_bytes: int
    ticket: int
    port: str
    version: int
    def __init__(self, worker: _Optional[bytes] = ..., key: _Optional[bytes] = ..., address: _Optional[int] = ..., size_bytes: _Optional[int] = ..., ticket: _Optional[int] = ..., port: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class OfferHandle(_message.Message):
    __slots__ = ("blocks", "dtypes", "parts", "socket", "secret")
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    DTYPES_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedScalarFieldContainer[bytes]
    dtypes: _containers.RepeatedScalarFieldContainer[str]
    parts: bytes
    socket: bytes
    secret: bytes
    def __init__(self, blocks: _Optional[_Iterable[bytes]] = ..., dtypes: _Optional[_Iterable[str]] = ..., parts: _Optional[bytes] = ..., socket: _Optional[bytes] = ..., secret: _Optional[bytes] = ...) -> None: ...
