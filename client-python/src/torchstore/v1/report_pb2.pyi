from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WholeCause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WHOLE_CAUSE_UNSPECIFIED: _ClassVar[WholeCause]
    WHOLE_CAUSE_NO_BASE: _ClassVar[WholeCause]
    WHOLE_CAUSE_DENSE: _ClassVar[WholeCause]
    WHOLE_CAUSE_MISMATCH: _ClassVar[WholeCause]
    WHOLE_CAUSE_FAST_LINK: _ClassVar[WholeCause]
    WHOLE_CAUSE_UNFIT: _ClassVar[WholeCause]
    WHOLE_CAUSE_OFF: _ClassVar[WholeCause]
    WHOLE_CAUSE_NO_ROOM: _ClassVar[WholeCause]

class Direction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DIRECTION_UNSPECIFIED: _ClassVar[Direction]
    DIRECTION_IN: _ClassVar[Direction]
    DIRECTION_OUT: _ClassVar[Direction]
    DIRECTION_DIRECT: _ClassVar[Direction]
WHOLE_CAUSE_UNSPECIFIED: WholeCause
WHOLE_CAUSE_NO_BASE: WholeCause
WHOLE_CAUSE_DENSE: WholeCause
WHOLE_CAUSE_MISMATCH: WholeCause
WHOLE_CAUSE_FAST_LINK: WholeCause
WHOLE_CAUSE_UNFIT: WholeCause
WHOLE_CAUSE_OFF: WholeCause
WHOLE_CAUSE_NO_ROOM: WholeCause
DIRECTION_UNSPECIFIED: Direction
DIRECTION_IN: Direction
DIRECTION_OUT: Direction
DIRECTION_DIRECT: Direction

class ClientReport(_message.Message):
    __slots__ = ("id", "copies", "lookups", "loads", "deltas")
    ID_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    LOOKUPS_FIELD_NUMBER: _ClassVar[int]
    LOADS_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    id: int
    copies: _containers.RepeatedCompositeFieldContainer[CopiesMade]
    lookups: _containers.RepeatedCompositeFieldContainer[HandleLookups]
    loads: _containers.RepeatedCompositeFieldContainer[VersionLoaded]
    deltas: _containers.RepeatedCompositeFieldContainer[DeltaBytes]
    def __init__(self, id: _Optional[int] = ..., copies: _Optional[_Iterable[_Union[CopiesMade, _Mapping]]] = ..., lookups: _Optional[_Iterable[_Union[HandleLookups, _Mapping]]] = ..., loads: _Optional[_Iterable[_Union[VersionLoaded, _Mapping]]] = ..., deltas: _Optional[_Iterable[_Union[DeltaBytes, _Mapping]]] = ...) -> None: ...

class DeltaBytes(_message.Message):
    __slots__ = ("cause", "bytes", "into_gpu")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    INTO_GPU_FIELD_NUMBER: _ClassVar[int]
    cause: WholeCause
    bytes: int
    into_gpu: bool
    def __init__(self, cause: _Optional[_Union[WholeCause, str]] = ..., bytes: _Optional[int] = ..., into_gpu: _Optional[bool] = ...) -> None: ...

class CopiesMade(_message.Message):
    __slots__ = ("transport", "direction", "unseen_bytes", "micros", "errors", "fallbacks")
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    MICROS_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    transport: str
    direction: Direction
    unseen_bytes: int
    micros: _containers.RepeatedScalarFieldContainer[int]
    errors: int
    fallbacks: int
    def __init__(self, transport: _Optional[str] = ..., direction: _Optional[_Union[Direction, str]] = ..., unseen_bytes: _Optional[int] = ..., micros: _Optional[_Iterable[int]] = ..., errors: _Optional[int] = ..., fallbacks: _Optional[int] = ...) -> None: ...

class HandleLookups(_message.Message):
    __slots__ = ("transport", "hits", "misses")
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    transport: str
    hits: int
    misses: int
    def __init__(self, transport: _Optional[str] = ..., hits: _Optional[int] = ..., misses: _Optional[int] = ...) -> None: ...

class VersionLoaded(_message.Message):
    __slots__ = ("version", "micros_ago")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MICROS_AGO_FIELD_NUMBER: _ClassVar[int]
    version: int
    micros_ago: int
    def __init__(self, version: _Optional[int] = ..., micros_ago: _Optional[int] = ...) -> None: ...
