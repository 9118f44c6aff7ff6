from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Schema(_message.Message):
    __slots__ = ("forms", "nodes", "attachment")
    FORMS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    forms: _containers.RepeatedCompositeFieldContainer[Form]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    attachment: bytes
    def __init__(self, forms: _Optional[_Iterable[_Union[Form, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., attachment: _Optional[bytes] = ...) -> None: ...

class Form(_message.Message):
    __slots__ = ("dtype", "element_bytes", "shape")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    element_bytes: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[str] = ..., element_bytes: _Optional[int] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("parent", "text", "number", "container", "form", "same_as")
    class Container(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CONTAINER_UNSPECIFIED: _ClassVar[Node.Container]
        DICT: _ClassVar[Node.Container]
        LIST: _ClassVar[Node.Container]
        TUPLE: _ClassVar[Node.Container]
    CONTAINER_UNSPECIFIED: Node.Container
    DICT: Node.Container
    LIST: Node.Container
    TUPLE: Node.Container
    PARENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    FORM_FIELD_NUMBER: _ClassVar[int]
    SAME_AS_FIELD_NUMBER: _ClassVar[int]
    parent: int
    text: str
    number: int
    container: Node.Container
    form: int
    same_as: int
    def __init__(self, parent: _Optional[int] = ..., text: _Optional[str] = ..., number: _Optional[int] = ..., container: _Optional[_Union[Node.Container, str]] = ..., form: _Optional[int] = ..., same_as: _Optional[int] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("schema", "forms")
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    FORMS_FIELD_NUMBER: _ClassVar[int]
    schema: bytes
    forms: _containers.RepeatedCompositeFieldContainer[Boxes]
    def __init__(self, schema: _Optional[bytes] = ..., forms: _Optional[_Iterable[_Union[Boxes, _Mapping]]] = ...) -> None: ...

class Boxes(_message.Message):
    __slots__ = ("boxes",)
    BOXES_FIELD_NUMBER: _ClassVar[int]
    boxes: _containers.RepeatedCompositeFieldContainer[Box]
    def __init__(self, boxes: _Optional[_Iterable[_Union[Box, _Mapping]]] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("offsets", "sizes")
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, offsets: _Optional[_Iterable[int]] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...
