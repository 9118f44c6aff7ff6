from torchstore.v1 import common_pb2 as _common_pb2
from torchstore.v1 import report_pb2 as _report_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StoreInfo(_message.Message):
    __slots__ = ("store_id", "now_millis", "volumes", "format", "replication", "keep_versions")
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    NOW_MILLIS_FIELD_NUMBER: _ClassVar[int]
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    REPLICATION_FIELD_NUMBER: _ClassVar[int]
    KEEP_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    store_id: str
    now_millis: int
    volumes: _containers.RepeatedCompositeFieldContainer[_common_pb2.VolumeInfo]
    format: int
    replication: int
    keep_versions: int
    def __init__(self, store_id: _Optional[str] = ..., now_millis: _Optional[int] = ..., volumes: _Optional[_Iterable[_Union[_common_pb2.VolumeInfo, _Mapping]]] = ..., format: _Optional[int] = ..., replication: _Optional[int] = ..., keep_versions: _Optional[int] = ...) -> None: ...

class StoreStatus(_message.Message):
    __slots__ = ("store_id", "keep_versions", "keys", "open_versions", "spaces", "volumes", "replication", "pieces_short", "pieces_lost", "controllers", "format")
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    KEEP_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    OPEN_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    SPACES_FIELD_NUMBER: _ClassVar[int]
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    REPLICATION_FIELD_NUMBER: _ClassVar[int]
    PIECES_SHORT_FIELD_NUMBER: _ClassVar[int]
    PIECES_LOST_FIELD_NUMBER: _ClassVar[int]
    CONTROLLERS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    store_id: str
    keep_versions: int
    keys: int
    open_versions: int
    spaces: _containers.RepeatedScalarFieldContainer[str]
    volumes: _containers.RepeatedCompositeFieldContainer[VolumeStatus]
    replication: int
    pieces_short: int
    pieces_lost: int
    controllers: _containers.RepeatedCompositeFieldContainer[ControllerStatus]
    format: int
    def __init__(self, store_id: _Optional[str] = ..., keep_versions: _Optional[int] = ..., keys: _Optional[int] = ..., open_versions: _Optional[int] = ..., spaces: _Optional[_Iterable[str]] = ..., volumes: _Optional[_Iterable[_Union[VolumeStatus, _Mapping]]] = ..., replication: _Optional[int] = ..., pieces_short: _Optional[int] = ..., pieces_lost: _Optional[int] = ..., controllers: _Optional[_Iterable[_Union[ControllerStatus, _Mapping]]] = ..., format: _Optional[int] = ...) -> None: ...

class ControllerStatus(_message.Message):
    __slots__ = ("address", "state")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[ControllerStatus.State]
        LEADER: _ClassVar[ControllerStatus.State]
        FOLLOWER: _ClassVar[ControllerStatus.State]
        JOINING: _ClassVar[ControllerStatus.State]
        AWAY: _ClassVar[ControllerStatus.State]
    STATE_UNSPECIFIED: ControllerStatus.State
    LEADER: ControllerStatus.State
    FOLLOWER: ControllerStatus.State
    JOINING: ControllerStatus.State
    AWAY: ControllerStatus.State
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    address: str
    state: ControllerStatus.State
    def __init__(self, address: _Optional[str] = ..., state: _Optional[_Union[ControllerStatus.State, str]] = ...) -> None: ...

class VolumeStatus(_message.Message):
    __slots__ = ("info", "state", "used_bytes", "pieces", "obstacle")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[VolumeStatus.State]
        UP: _ClassVar[VolumeStatus.State]
        AWAY: _ClassVar[VolumeStatus.State]
        DRAINING: _ClassVar[VolumeStatus.State]
        DRAINED: _ClassVar[VolumeStatus.State]
    STATE_UNSPECIFIED: VolumeStatus.State
    UP: VolumeStatus.State
    AWAY: VolumeStatus.State
    DRAINING: VolumeStatus.State
    DRAINED: VolumeStatus.State
    INFO_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    info: _common_pb2.VolumeInfo
    state: VolumeStatus.State
    used_bytes: _containers.RepeatedScalarFieldContainer[int]
    pieces: int
    obstacle: str
    def __init__(self, info: _Optional[_Union[_common_pb2.VolumeInfo, _Mapping]] = ..., state: _Optional[_Union[VolumeStatus.State, str]] = ..., used_bytes: _Optional[_Iterable[int]] = ..., pieces: _Optional[int] = ..., obstacle: _Optional[str] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("controllers",)
    CONTROLLERS_FIELD_NUMBER: _ClassVar[int]
    controllers: int
    def __init__(self, controllers: _Optional[int] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ("request_id", "volume", "draining")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    volume: str
    draining: bool
    def __init__(self, request_id: _Optional[str] = ..., volume: _Optional[str] = ..., draining: _Optional[bool] = ...) -> None: ...

class BlobChunk(_message.Message):
    __slots__ = ("hash", "size_bytes", "offset", "data")
    HASH_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    hash: bytes
    size_bytes: int
    offset: int
    data: bytes
    def __init__(self, hash: _Optional[bytes] = ..., size_bytes: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class BlobProgress(_message.Message):
    __slots__ = ("held_bytes",)
    HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
    held_bytes: int
    def __init__(self, held_bytes: _Optional[int] = ...) -> None: ...

class GetBlobsRequest(_message.Message):
    __slots__ = ("hashes",)
    HASHES_FIELD_NUMBER: _ClassVar[int]
    hashes: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, hashes: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("run", "rank", "size")
    RUN_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    run: str
    rank: int
    size: int
    def __init__(self, run: _Optional[str] = ..., rank: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class Put(_message.Message):
    __slots__ = ("id", "key", "writer", "step", "instance", "age_millis", "dead_start", "finished", "follows", "more")
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    AGE_MILLIS_FIELD_NUMBER: _ClassVar[int]
    DEAD_START_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FOLLOWS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    id: str
    key: _common_pb2.Key
    writer: Member
    step: int
    instance: str
    age_millis: int
    dead_start: str
    finished: bool
    follows: str
    more: bool
    def __init__(self, id: _Optional[str] = ..., key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., writer: _Optional[_Union[Member, _Mapping]] = ..., step: _Optional[int] = ..., instance: _Optional[str] = ..., age_millis: _Optional[int] = ..., dead_start: _Optional[str] = ..., finished: _Optional[bool] = ..., follows: _Optional[str] = ..., more: _Optional[bool] = ...) -> None: ...

class HeartbeatReply(_message.Message):
    __slots__ = ("ranks_awaited",)
    RANKS_AWAITED_FIELD_NUMBER: _ClassVar[int]
    ranks_awaited: bool
    def __init__(self, ranks_awaited: _Optional[bool] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("put", "client_id", "layout", "blobs", "object_bytes", "metadata", "ttl_millis", "placement", "wait_millis", "offer", "samples", "guarded_offer", "durable", "checksums", "rollback", "items")
    PUT_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    OBJECT_BYTES_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    TTL_MILLIS_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    WAIT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    GUARDED_OFFER_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    ROLLBACK_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    put: Put
    client_id: str
    layout: bytes
    blobs: _containers.RepeatedScalarFieldContainer[bytes]
    object_bytes: int
    metadata: str
    ttl_millis: int
    placement: PlacementHints
    wait_millis: int
    offer: _common_pb2.VolumeInfo
    samples: _containers.RepeatedCompositeFieldContainer[_common_pb2.Sample]
    guarded_offer: bytes
    durable: bool
    checksums: _common_pb2.Checksums
    rollback: bool
    items: QueueItems
    def __init__(self, put: _Optional[_Union[Put, _Mapping]] = ..., client_id: _Optional[str] = ..., layout: _Optional[bytes] = ..., blobs: _Optional[_Iterable[bytes]] = ..., object_bytes: _Optional[int] = ..., metadata: _Optional[str] = ..., ttl_millis: _Optional[int] = ..., placement: _Optional[_Union[PlacementHints, _Mapping]] = ..., wait_millis: _Optional[int] = ..., offer: _Optional[_Union[_common_pb2.VolumeInfo, _Mapping]] = ..., samples: _Optional[_Iterable[_Union[_common_pb2.Sample, _Mapping]]] = ..., guarded_offer: _Optional[bytes] = ..., durable: _Optional[bool] = ..., checksums: _Optional[_Union[_common_pb2.Checksums, _Mapping]] = ..., rollback: _Optional[bool] = ..., items: _Optional[_Union[QueueItems, _Mapping]] = ...) -> None: ...

class QueueItems(_message.Message):
    __slots__ = ("sizes", "max_items", "max_bytes")
    SIZES_FIELD_NUMBER: _ClassVar[int]
    MAX_ITEMS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    max_items: int
    max_bytes: int
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., max_items: _Optional[int] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class Sequence(_message.Message):
    __slots__ = ("session", "number")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    session: str
    number: int
    def __init__(self, session: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class Stored(_message.Message):
    __slots__ = ("count", "first_version", "store_id")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_VERSION_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    count: int
    first_version: int
    store_id: str
    def __init__(self, count: _Optional[int] = ..., first_version: _Optional[int] = ..., store_id: _Optional[str] = ...) -> None: ...

class PlacementHints(_message.Message):
    __slots__ = ("local_volumes", "gpu", "preferred_volume", "only_volume", "only_local", "only_gpu")
    LOCAL_VOLUMES_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    PREFERRED_VOLUME_FIELD_NUMBER: _ClassVar[int]
    ONLY_VOLUME_FIELD_NUMBER: _ClassVar[int]
    ONLY_LOCAL_FIELD_NUMBER: _ClassVar[int]
    ONLY_GPU_FIELD_NUMBER: _ClassVar[int]
    local_volumes: _containers.RepeatedScalarFieldContainer[str]
    gpu: str
    preferred_volume: str
    only_volume: str
    only_local: bool
    only_gpu: bool
    def __init__(self, local_volumes: _Optional[_Iterable[str]] = ..., gpu: _Optional[str] = ..., preferred_volume: _Optional[str] = ..., only_volume: _Optional[str] = ..., only_local: _Optional[bool] = ..., only_gpu: _Optional[bool] = ...) -> None: ...

class OpenReply(_message.Message):
    __slots__ = ("version", "piece", "volume", "after_order", "store_id", "exclusive_boxes", "ranks_awaited", "more")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    AFTER_ORDER_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_BOXES_FIELD_NUMBER: _ClassVar[int]
    RANKS_AWAITED_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    version: int
    piece: PieceInfo
    volume: _common_pb2.VolumeInfo
    after_order: int
    store_id: str
    exclusive_boxes: bytes
    ranks_awaited: bool
    more: bool
    def __init__(self, version: _Optional[int] = ..., piece: _Optional[_Union[PieceInfo, _Mapping]] = ..., volume: _Optional[_Union[_common_pb2.VolumeInfo, _Mapping]] = ..., after_order: _Optional[int] = ..., store_id: _Optional[str] = ..., exclusive_boxes: _Optional[bytes] = ..., ranks_awaited: _Optional[bool] = ..., more: _Optional[bool] = ...) -> None: ...

class AbandonRequest(_message.Message):
    __slots__ = ("put",)
    PUT_FIELD_NUMBER: _ClassVar[int]
    put: Put
    def __init__(self, put: _Optional[_Union[Put, _Mapping]] = ...) -> None: ...

class RetractRequest(_message.Message):
    __slots__ = ("request_id", "key", "writer")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    key: _common_pb2.Key
    writer: _common_pb2.VolumeRef
    def __init__(self, request_id: _Optional[str] = ..., key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., writer: _Optional[_Union[_common_pb2.VolumeRef, _Mapping]] = ...) -> None: ...

class PieceInfo(_message.Message):
    __slots__ = ("id", "layout", "skipped", "size_bytes", "holders", "relays")
    ID_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    RELAYS_FIELD_NUMBER: _ClassVar[int]
    id: int
    layout: bytes
    skipped: _containers.RepeatedScalarFieldContainer[int]
    size_bytes: int
    holders: _containers.RepeatedCompositeFieldContainer[Holder]
    relays: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[int] = ..., layout: _Optional[bytes] = ..., skipped: _Optional[_Iterable[int]] = ..., size_bytes: _Optional[int] = ..., holders: _Optional[_Iterable[_Union[Holder, _Mapping]]] = ..., relays: _Optional[_Iterable[str]] = ...) -> None: ...

class Holder(_message.Message):
    __slots__ = ("volume", "gpu", "is_copy")
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    IS_COPY_FIELD_NUMBER: _ClassVar[int]
    volume: str
    gpu: str
    is_copy: bool
    def __init__(self, volume: _Optional[str] = ..., gpu: _Optional[str] = ..., is_copy: _Optional[bool] = ...) -> None: ...

class VersionInfo(_message.Message):
    __slots__ = ("number", "step", "run", "metadata", "size_bytes", "pinned", "lost", "durable", "queue")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    number: int
    step: int
    run: str
    metadata: str
    size_bytes: int
    pinned: bool
    lost: bool
    durable: bool
    queue: QueueInfo
    def __init__(self, number: _Optional[int] = ..., step: _Optional[int] = ..., run: _Optional[str] = ..., metadata: _Optional[str] = ..., size_bytes: _Optional[int] = ..., pinned: _Optional[bool] = ..., lost: _Optional[bool] = ..., durable: _Optional[bool] = ..., queue: _Optional[_Union[QueueInfo, _Mapping]] = ...) -> None: ...

class LocateRequest(_message.Message):
    __slots__ = ("key", "version")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    key: _common_pb2.Key
    version: int
    def __init__(self, key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., version: _Optional[int] = ...) -> None: ...

class Located(_message.Message):
    __slots__ = ("version", "pieces", "volumes", "store_id", "lost_version", "turns")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    LOST_VERSION_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    version: VersionInfo
    pieces: _containers.RepeatedCompositeFieldContainer[PieceInfo]
    volumes: _containers.RepeatedCompositeFieldContainer[_common_pb2.VolumeInfo]
    store_id: str
    lost_version: int
    turns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[_Union[VersionInfo, _Mapping]] = ..., pieces: _Optional[_Iterable[_Union[PieceInfo, _Mapping]]] = ..., volumes: _Optional[_Iterable[_Union[_common_pb2.VolumeInfo, _Mapping]]] = ..., store_id: _Optional[str] = ..., lost_version: _Optional[int] = ..., turns: _Optional[_Iterable[str]] = ...) -> None: ...

class Keys(_message.Message):
    __slots__ = ("space", "names")
    SPACE_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    space: str
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, space: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("values", "blobs")
    class Value(_message.Message):
        __slots__ = ("located", "data")
        LOCATED_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        located: Located
        data: bytes
        def __init__(self, located: _Optional[_Union[Located, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[Values.Value]
    blobs: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, values: _Optional[_Iterable[_Union[Values.Value, _Mapping]]] = ..., blobs: _Optional[_Iterable[bytes]] = ...) -> None: ...

class TakeRequest(_message.Message):
    __slots__ = ("id", "key", "client_id", "max_items", "wait_millis")
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    MAX_ITEMS_FIELD_NUMBER: _ClassVar[int]
    WAIT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    id: str
    key: _common_pb2.Key
    client_id: str
    max_items: int
    wait_millis: int
    def __init__(self, id: _Optional[str] = ..., key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., client_id: _Optional[str] = ..., max_items: _Optional[int] = ..., wait_millis: _Optional[int] = ...) -> None: ...

class Taken(_message.Message):
    __slots__ = ("located", "items")
    class Item(_message.Message):
        __slots__ = ("piece", "offset", "size_bytes")
        PIECE_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
        piece: int
        offset: int
        size_bytes: int
        def __init__(self, piece: _Optional[int] = ..., offset: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...
    LOCATED_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    located: Located
    items: _containers.RepeatedCompositeFieldContainer[Taken.Item]
    def __init__(self, located: _Optional[_Union[Located, _Mapping]] = ..., items: _Optional[_Iterable[_Union[Taken.Item, _Mapping]]] = ...) -> None: ...

class UpdateTakeRequest(_message.Message):
    __slots__ = ("id", "action")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RENEW: _ClassVar[UpdateTakeRequest.Action]
        ACKNOWLEDGE: _ClassVar[UpdateTakeRequest.Action]
        RELEASE: _ClassVar[UpdateTakeRequest.Action]
    RENEW: UpdateTakeRequest.Action
    ACKNOWLEDGE: UpdateTakeRequest.Action
    RELEASE: UpdateTakeRequest.Action
    ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    id: str
    action: UpdateTakeRequest.Action
    def __init__(self, id: _Optional[str] = ..., action: _Optional[_Union[UpdateTakeRequest.Action, str]] = ...) -> None: ...

class QueueInfo(_message.Message):
    __slots__ = ("ready", "taken", "size_bytes", "age_millis", "label")
    READY_FIELD_NUMBER: _ClassVar[int]
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    AGE_MILLIS_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ready: int
    taken: int
    size_bytes: int
    age_millis: int
    label: str
    def __init__(self, ready: _Optional[int] = ..., taken: _Optional[int] = ..., size_bytes: _Optional[int] = ..., age_millis: _Optional[int] = ..., label: _Optional[str] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ("version", "first_entry", "entries")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FIRST_ENTRY_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    version: LocateRequest
    first_entry: int
    entries: int
    def __init__(self, version: _Optional[_Union[LocateRequest, _Mapping]] = ..., first_entry: _Optional[int] = ..., entries: _Optional[int] = ...) -> None: ...

class Inspection(_message.Message):
    __slots__ = ("located", "is_state_dict", "entry_count", "entries")
    LOCATED_FIELD_NUMBER: _ClassVar[int]
    IS_STATE_DICT_FIELD_NUMBER: _ClassVar[int]
    ENTRY_COUNT_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    located: Located
    is_state_dict: bool
    entry_count: int
    entries: _containers.RepeatedCompositeFieldContainer[EntryInfo]
    def __init__(self, located: _Optional[_Union[Located, _Mapping]] = ..., is_state_dict: _Optional[bool] = ..., entry_count: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[EntryInfo, _Mapping]]] = ...) -> None: ...

class EntryInfo(_message.Message):
    __slots__ = ("name", "dtype", "shape", "parts")
    class Part(_message.Message):
        __slots__ = ("piece", "piece_offset", "offsets", "sizes")
        PIECE_FIELD_NUMBER: _ClassVar[int]
        PIECE_OFFSET_FIELD_NUMBER: _ClassVar[int]
        OFFSETS_FIELD_NUMBER: _ClassVar[int]
        SIZES_FIELD_NUMBER: _ClassVar[int]
        piece: int
        piece_offset: int
        offsets: _containers.RepeatedScalarFieldContainer[int]
        sizes: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, piece: _Optional[int] = ..., piece_offset: _Optional[int] = ..., offsets: _Optional[_Iterable[int]] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    parts: _containers.RepeatedCompositeFieldContainer[EntryInfo.Part]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., parts: _Optional[_Iterable[_Union[EntryInfo.Part, _Mapping]]] = ...) -> None: ...

class WaitRequest(_message.Message):
    __slots__ = ("key", "after", "store_id")
    KEY_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    key: _common_pb2.Key
    after: int
    store_id: str
    def __init__(self, key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., after: _Optional[int] = ..., store_id: _Optional[str] = ...) -> None: ...

class ListVersionsRequest(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: _common_pb2.Key
    def __init__(self, key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ...) -> None: ...

class ListVersionsReply(_message.Message):
    __slots__ = ("versions", "exists")
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    EXISTS_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedCompositeFieldContainer[VersionInfo]
    exists: bool
    def __init__(self, versions: _Optional[_Iterable[_Union[VersionInfo, _Mapping]]] = ..., exists: _Optional[bool] = ...) -> None: ...

class ListKeysRequest(_message.Message):
    __slots__ = ("space", "prefix", "after", "limit", "with_newest")
    SPACE_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    WITH_NEWEST_FIELD_NUMBER: _ClassVar[int]
    space: str
    prefix: str
    after: str
    limit: int
    with_newest: bool
    def __init__(self, space: _Optional[str] = ..., prefix: _Optional[str] = ..., after: _Optional[str] = ..., limit: _Optional[int] = ..., with_newest: _Optional[bool] = ...) -> None: ...

class ListKeysReply(_message.Message):
    __slots__ = ("names", "more", "newest")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    more: bool
    newest: _containers.RepeatedCompositeFieldContainer[VersionInfo]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., more: _Optional[bool] = ..., newest: _Optional[_Iterable[_Union[VersionInfo, _Mapping]]] = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("request_id", "keys", "missing_ok")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MISSING_OK_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    keys: _containers.RepeatedCompositeFieldContainer[_common_pb2.Key]
    missing_ok: bool
    def __init__(self, request_id: _Optional[str] = ..., keys: _Optional[_Iterable[_Union[_common_pb2.Key, _Mapping]]] = ..., missing_ok: _Optional[bool] = ...) -> None: ...

class PinRequest(_message.Message):
    __slots__ = ("request_id", "key", "version", "pinned")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    key: _common_pb2.Key
    version: int
    pinned: bool
    def __init__(self, request_id: _Optional[str] = ..., key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., version: _Optional[int] = ..., pinned: _Optional[bool] = ...) -> None: ...

class MeetRequest(_message.Message):
    __slots__ = ("key", "topic", "member", "word", "wait_millis")
    KEY_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    WORD_FIELD_NUMBER: _ClassVar[int]
    WAIT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    key: _common_pb2.Key
    topic: str
    member: Member
    word: bytes
    wait_millis: int
    def __init__(self, key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., topic: _Optional[str] = ..., member: _Optional[_Union[Member, _Mapping]] = ..., word: _Optional[bytes] = ..., wait_millis: _Optional[int] = ...) -> None: ...

class MeetReply(_message.Message):
    __slots__ = ("words",)
    WORDS_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, words: _Optional[_Iterable[bytes]] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("group", "rank", "size", "word", "wait_millis")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    WORD_FIELD_NUMBER: _ClassVar[int]
    WAIT_MILLIS_FIELD_NUMBER: _ClassVar[int]
    group: _common_pb2.Key
    rank: int
    size: int
    word: bytes
    wait_millis: int
    def __init__(self, group: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., rank: _Optional[int] = ..., size: _Optional[int] = ..., word: _Optional[bytes] = ..., wait_millis: _Optional[int] = ...) -> None: ...

class GroupHeartbeat(_message.Message):
    __slots__ = ("group", "id", "size", "rank", "has_left")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    HAS_LEFT_FIELD_NUMBER: _ClassVar[int]
    group: _common_pb2.Key
    id: int
    size: int
    rank: GroupRank
    has_left: bool
    def __init__(self, group: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., id: _Optional[int] = ..., size: _Optional[int] = ..., rank: _Optional[_Union[GroupRank, _Mapping]] = ..., has_left: _Optional[bool] = ...) -> None: ...

class GroupRank(_message.Message):
    __slots__ = ("rank", "host", "bytes_written")
    RANK_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    BYTES_WRITTEN_FIELD_NUMBER: _ClassVar[int]
    rank: int
    host: str
    bytes_written: int
    def __init__(self, rank: _Optional[int] = ..., host: _Optional[str] = ..., bytes_written: _Optional[int] = ...) -> None: ...

class GroupInfo(_message.Message):
    __slots__ = ("group", "size", "formed", "ranks")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    FORMED_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    group: _common_pb2.Key
    size: int
    formed: bool
    ranks: _containers.RepeatedCompositeFieldContainer[GroupRank]
    def __init__(self, group: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., size: _Optional[int] = ..., formed: _Optional[bool] = ..., ranks: _Optional[_Iterable[_Union[GroupRank, _Mapping]]] = ...) -> None: ...

class ListGroupsReply(_message.Message):
    __slots__ = ("groups",)
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[GroupInfo]
    def __init__(self, groups: _Optional[_Iterable[_Union[GroupInfo, _Mapping]]] = ...) -> None: ...

class ReaderStatus(_message.Message):
    __slots__ = ("id", "key", "process", "version", "step", "store_id", "last_sync", "error", "has_left")
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_SYNC_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    HAS_LEFT_FIELD_NUMBER: _ClassVar[int]
    id: int
    key: _common_pb2.Key
    process: str
    version: int
    step: int
    store_id: str
    last_sync: SyncTimes
    error: str
    has_left: bool
    def __init__(self, id: _Optional[int] = ..., key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., process: _Optional[str] = ..., version: _Optional[int] = ..., step: _Optional[int] = ..., store_id: _Optional[str] = ..., last_sync: _Optional[_Union[SyncTimes, _Mapping]] = ..., error: _Optional[str] = ..., has_left: _Optional[bool] = ...) -> None: ...

class SyncTimes(_message.Message):
    __slots__ = ("plan_micros", "fetch_micros", "wait_micros", "copy_micros", "engine_micros")
    PLAN_MICROS_FIELD_NUMBER: _ClassVar[int]
    FETCH_MICROS_FIELD_NUMBER: _ClassVar[int]
    WAIT_MICROS_FIELD_NUMBER: _ClassVar[int]
    COPY_MICROS_FIELD_NUMBER: _ClassVar[int]
    ENGINE_MICROS_FIELD_NUMBER: _ClassVar[int]
    plan_micros: int
    fetch_micros: int
    wait_micros: int
    copy_micros: int
    engine_micros: int
    def __init__(self, plan_micros: _Optional[int] = ..., fetch_micros: _Optional[int] = ..., wait_micros: _Optional[int] = ..., copy_micros: _Optional[int] = ..., engine_micros: _Optional[int] = ...) -> None: ...

class ListReadersRequest(_message.Message):
    __slots__ = ("key", "count", "least_version", "least_step")
    KEY_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    LEAST_STEP_FIELD_NUMBER: _ClassVar[int]
    key: _common_pb2.Key
    count: int
    least_version: int
    least_step: int
    def __init__(self, key: _Optional[_Union[_common_pb2.Key, _Mapping]] = ..., count: _Optional[int] = ..., least_version: _Optional[int] = ..., least_step: _Optional[int] = ...) -> None: ...

class ReaderInfo(_message.Message):
    __slots__ = ("status", "lag_steps", "lag_millis")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    LAG_STEPS_FIELD_NUMBER: _ClassVar[int]
    LAG_MILLIS_FIELD_NUMBER: _ClassVar[int]
    status: ReaderStatus
    lag_steps: int
    lag_millis: int
    def __init__(self, status: _Optional[_Union[ReaderStatus, _Mapping]] = ..., lag_steps: _Optional[int] = ..., lag_millis: _Optional[int] = ...) -> None: ...

class ListReadersReply(_message.Message):
    __slots__ = ("readers",)
    READERS_FIELD_NUMBER: _ClassVar[int]
    readers: _containers.RepeatedCompositeFieldContainer[ReaderInfo]
    def __init__(self, readers: _Optional[_Iterable[_Union[ReaderInfo, _Mapping]]] = ...) -> None: ...
