from torchstore.v1 import volume_pb2 as _volume_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DataHello(_message.Message):
    __slots__ = ("secret",)
    SECRET_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    def __init__(self, secret: _Optional[bytes] = ...) -> None: ...

class DataRequest(_message.Message):
    __slots__ = ("read", "write", "call", "watch", "delta", "token")
    READ_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    WATCH_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    read: _volume_pb2.ChunkRequest
    write: _volume_pb2.ChunkRequest
    call: _volume_pb2.LocalCall
    watch: _volume_pb2.Caller
    delta: _volume_pb2.DeltaRequest
    token: str
    def __init__(self, read: _Optional[_Union[_volume_pb2.ChunkRequest, _Mapping]] = ..., write: _Optional[_Union[_volume_pb2.ChunkRequest, _Mapping]] = ..., call: _Optional[_Union[_volume_pb2.LocalCall, _Mapping]] = ..., watch: _Optional[_Union[_volume_pb2.Caller, _Mapping]] = ..., delta: _Optional[_Union[_volume_pb2.DeltaRequest, _Mapping]] = ..., token: _Optional[str] = ...) -> None: ...
