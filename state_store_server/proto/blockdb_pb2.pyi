import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Value(_message.Message):
    __slots__ = ("text", "integer", "big", "real", "boolean", "binary", "decimal", "time", "json", "list")
    class List(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedCompositeFieldContainer[Value]
        def __init__(self, values: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    BIG_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    BINARY_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    big: str
    real: float
    boolean: bool
    binary: bytes
    decimal: str
    time: _timestamp_pb2.Timestamp
    json: str
    list: Value.List
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., big: _Optional[str] = ..., real: _Optional[float] = ..., boolean: _Optional[bool] = ..., binary: _Optional[bytes] = ..., decimal: _Optional[str] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., json: _Optional[str] = ..., list: _Optional[_Union[Value.List, _Mapping]] = ...) -> None: ...

class Row(_message.Message):
    __slots__ = ("fields",)
    class FieldsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    fields: _containers.MessageMap[str, Value]
    def __init__(self, fields: _Optional[_Mapping[str, Value]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "texts", "integers", "bigs", "reals", "binaries", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    BIGS_FIELD_NUMBER: _ClassVar[int]
    REALS_FIELD_NUMBER: _ClassVar[int]
    BINARIES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    texts: _containers.RepeatedScalarFieldContainer[str]
    integers: _containers.RepeatedScalarFieldContainer[int]
    bigs: _containers.RepeatedScalarFieldContainer[str]
    reals: _containers.RepeatedScalarFieldContainer[float]
    binaries: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[str] = ..., texts: _Optional[_Iterable[str]] = ..., integers: _Optional[_Iterable[int]] = ..., bigs: _Optional[_Iterable[str]] = ..., reals: _Optional[_Iterable[float]] = ..., binaries: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Key(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, key: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class TableWrite(_message.Message):
    __slots__ = ("table_id", "rows", "columns", "deletes")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DELETES_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    rows: _containers.RepeatedCompositeFieldContainer[Row]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    deletes: _containers.RepeatedCompositeFieldContainer[Key]
    def __init__(self, table_id: _Optional[str] = ..., rows: _Optional[_Iterable[_Union[Row, _Mapping]]] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., deletes: _Optional[_Iterable[_Union[Key, _Mapping]]] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("number", "hash", "timestamp", "parent_hash", "microsecond")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    PARENT_HASH_FIELD_NUMBER: _ClassVar[int]
    MICROSECOND_FIELD_NUMBER: _ClassVar[int]
    number: int
    hash: str
    timestamp: int
    parent_hash: str
    microsecond: int
    def __init__(self, number: _Optional[int] = ..., hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., parent_hash: _Optional[str] = ..., microsecond: _Optional[int] = ...) -> None: ...

class BlockRef(_message.Message):
    __slots__ = ("height", "hash", "time")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    height: int
    hash: str
    time: _timestamp_pb2.Timestamp
    def __init__(self, height: _Optional[int] = ..., hash: _Optional[str] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("key", "value", "height")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: str
    height: int
    def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ..., height: _Optional[int] = ...) -> None: ...

class Range(_message.Message):
    __slots__ = ("first", "last")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    first: int
    last: int
    def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ...) -> None: ...

class ApplyBlockRequest(_message.Message):
    __slots__ = ("block", "tables", "cursor", "wait")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    block: Block
    tables: _containers.RepeatedCompositeFieldContainer[TableWrite]
    cursor: Cursor
    wait: bool
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ..., tables: _Optional[_Iterable[_Union[TableWrite, _Mapping]]] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ..., wait: _Optional[bool] = ...) -> None: ...

class ApplyBlocksRequest(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[ApplyBlockRequest]
    def __init__(self, blocks: _Optional[_Iterable[_Union[ApplyBlockRequest, _Mapping]]] = ...) -> None: ...

class ApplyBlocksResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[WriteResult]
    def __init__(self, results: _Optional[_Iterable[_Union[WriteResult, _Mapping]]] = ...) -> None: ...

class WriteBlockRequest(_message.Message):
    __slots__ = ("block", "tables", "table_ids", "wait")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    TABLE_IDS_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    block: Block
    tables: _containers.RepeatedCompositeFieldContainer[TableWrite]
    table_ids: _containers.RepeatedScalarFieldContainer[str]
    wait: bool
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ..., tables: _Optional[_Iterable[_Union[TableWrite, _Mapping]]] = ..., table_ids: _Optional[_Iterable[str]] = ..., wait: _Optional[bool] = ...) -> None: ...

class RevertToRequest(_message.Message):
    __slots__ = ("at", "cursor", "wait")
    AT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    at: BlockRef
    cursor: Cursor
    wait: bool
    def __init__(self, at: _Optional[_Union[BlockRef, _Mapping]] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ..., wait: _Optional[bool] = ...) -> None: ...

class UpsertRowsRequest(_message.Message):
    __slots__ = ("tables", "wait")
    TABLES_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedCompositeFieldContainer[TableWrite]
    wait: bool
    def __init__(self, tables: _Optional[_Iterable[_Union[TableWrite, _Mapping]]] = ..., wait: _Optional[bool] = ...) -> None: ...

class UpsertTimeRowsRequest(_message.Message):
    __slots__ = ("table_id", "time_at", "samples", "wait")
    class Sample(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: _containers.RepeatedCompositeFieldContainer[Value]
        value: Value
        def __init__(self, key: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_AT_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    time_at: _timestamp_pb2.Timestamp
    samples: _containers.RepeatedCompositeFieldContainer[UpsertTimeRowsRequest.Sample]
    wait: bool
    def __init__(self, table_id: _Optional[str] = ..., time_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., samples: _Optional[_Iterable[_Union[UpsertTimeRowsRequest.Sample, _Mapping]]] = ..., wait: _Optional[bool] = ...) -> None: ...

class WaitWriteRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class WriteResult(_message.Message):
    __slots__ = ("affected_rows", "job_id")
    AFFECTED_ROWS_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    affected_rows: int
    job_id: str
    def __init__(self, affected_rows: _Optional[int] = ..., job_id: _Optional[str] = ...) -> None: ...

class InitWriteJobRequest(_message.Message):
    __slots__ = ("table_id", "block_overwrite", "normal_upsert", "time_upsert", "format", "mapping", "ignore", "values")
    class MappingEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    NORMAL_UPSERT_FIELD_NUMBER: _ClassVar[int]
    TIME_UPSERT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MAPPING_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    block_overwrite: BlockOverwrite
    normal_upsert: NormalUpsert
    time_upsert: TimeUpsert
    format: str
    mapping: _containers.ScalarMap[str, str]
    ignore: _containers.RepeatedScalarFieldContainer[str]
    values: _containers.MessageMap[str, Value]
    def __init__(self, table_id: _Optional[str] = ..., block_overwrite: _Optional[_Union[BlockOverwrite, _Mapping]] = ..., normal_upsert: _Optional[_Union[NormalUpsert, _Mapping]] = ..., time_upsert: _Optional[_Union[TimeUpsert, _Mapping]] = ..., format: _Optional[str] = ..., mapping: _Optional[_Mapping[str, str]] = ..., ignore: _Optional[_Iterable[str]] = ..., values: _Optional[_Mapping[str, Value]] = ...) -> None: ...

class BlockOverwrite(_message.Message):
    __slots__ = ("first", "last")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    first: int
    last: int
    def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ...) -> None: ...

class NormalUpsert(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TimeUpsert(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InitWriteJobResponse(_message.Message):
    __slots__ = ("job_id", "upload_url")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_URL_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    upload_url: str
    def __init__(self, job_id: _Optional[str] = ..., upload_url: _Optional[str] = ...) -> None: ...

class UploadWriteJobRequest(_message.Message):
    __slots__ = ("job_id", "size", "data")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    size: int
    data: bytes
    def __init__(self, job_id: _Optional[str] = ..., size: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteJobRequest(_message.Message):
    __slots__ = ("job_id",)
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    def __init__(self, job_id: _Optional[str] = ...) -> None: ...

class ListWriteJobsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WriteJob(_message.Message):
    __slots__ = ("job_id", "state", "table_id", "strategy", "rows", "loaded", "first", "last", "error")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[WriteJob.State]
        INITIALIZED: _ClassVar[WriteJob.State]
        COMMITTED: _ClassVar[WriteJob.State]
        PROCESSING: _ClassVar[WriteJob.State]
        DONE: _ClassVar[WriteJob.State]
        FAILED: _ClassVar[WriteJob.State]
    STATE_UNSPECIFIED: WriteJob.State
    INITIALIZED: WriteJob.State
    COMMITTED: WriteJob.State
    PROCESSING: WriteJob.State
    DONE: WriteJob.State
    FAILED: WriteJob.State
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    state: WriteJob.State
    table_id: str
    strategy: str
    rows: int
    loaded: int
    first: int
    last: int
    error: str
    def __init__(self, job_id: _Optional[str] = ..., state: _Optional[_Union[WriteJob.State, str]] = ..., table_id: _Optional[str] = ..., strategy: _Optional[str] = ..., rows: _Optional[int] = ..., loaded: _Optional[int] = ..., first: _Optional[int] = ..., last: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class GetStoreRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStoreResponse(_message.Message):
    __slots__ = ("tip", "position", "tables")
    TIP_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    tip: int
    position: int
    tables: _containers.RepeatedCompositeFieldContainer[Table]
    def __init__(self, tip: _Optional[int] = ..., position: _Optional[int] = ..., tables: _Optional[_Iterable[_Union[Table, _Mapping]]] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("table_id", "kind", "id", "fields", "indexes")
    class Field(_message.Message):
        __slots__ = ("name", "type", "optional", "indexed", "members", "ref")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        OPTIONAL_FIELD_NUMBER: _ClassVar[int]
        INDEXED_FIELD_NUMBER: _ClassVar[int]
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        REF_FIELD_NUMBER: _ClassVar[int]
        name: str
        type: str
        optional: bool
        indexed: bool
        members: _containers.RepeatedScalarFieldContainer[str]
        ref: str
        def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., optional: _Optional[bool] = ..., indexed: _Optional[bool] = ..., members: _Optional[_Iterable[str]] = ..., ref: _Optional[str] = ...) -> None: ...
    class Index(_message.Message):
        __slots__ = ("fields",)
        FIELDS_FIELD_NUMBER: _ClassVar[int]
        fields: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, fields: _Optional[_Iterable[str]] = ...) -> None: ...
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    kind: str
    id: _containers.RepeatedCompositeFieldContainer[Table.Field]
    fields: _containers.RepeatedCompositeFieldContainer[Table.Field]
    indexes: _containers.RepeatedCompositeFieldContainer[Table.Index]
    def __init__(self, table_id: _Optional[str] = ..., kind: _Optional[str] = ..., id: _Optional[_Iterable[_Union[Table.Field, _Mapping]]] = ..., fields: _Optional[_Iterable[_Union[Table.Field, _Mapping]]] = ..., indexes: _Optional[_Iterable[_Union[Table.Index, _Mapping]]] = ...) -> None: ...

class GetRowRequest(_message.Message):
    __slots__ = ("table_id", "key", "at")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    key: _containers.RepeatedCompositeFieldContainer[Value]
    at: BlockRef
    def __init__(self, table_id: _Optional[str] = ..., key: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., at: _Optional[_Union[BlockRef, _Mapping]] = ...) -> None: ...

class GetRowResponse(_message.Message):
    __slots__ = ("row",)
    ROW_FIELD_NUMBER: _ClassVar[int]
    row: Row
    def __init__(self, row: _Optional[_Union[Row, _Mapping]] = ...) -> None: ...

class ListRowsRequest(_message.Message):
    __slots__ = ("table_id", "at", "prefix", "limit", "after", "reverse")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    at: BlockRef
    prefix: _containers.RepeatedCompositeFieldContainer[Value]
    limit: int
    after: _containers.RepeatedCompositeFieldContainer[Value]
    reverse: bool
    def __init__(self, table_id: _Optional[str] = ..., at: _Optional[_Union[BlockRef, _Mapping]] = ..., prefix: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., limit: _Optional[int] = ..., after: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., reverse: _Optional[bool] = ...) -> None: ...

class ListRowsResponse(_message.Message):
    __slots__ = ("rows", "next")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[Row]
    next: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, rows: _Optional[_Iterable[_Union[Row, _Mapping]]] = ..., next: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Filter(_message.Message):
    __slots__ = ("compare", "all_of", "any_of", "negate")
    class Lookup(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        EQ: _ClassVar[Filter.Lookup]
        NE: _ClassVar[Filter.Lookup]
        GT: _ClassVar[Filter.Lookup]
        GTE: _ClassVar[Filter.Lookup]
        LT: _ClassVar[Filter.Lookup]
        LTE: _ClassVar[Filter.Lookup]
        IN: _ClassVar[Filter.Lookup]
        NOT_IN: _ClassVar[Filter.Lookup]
        STARTSWITH: _ClassVar[Filter.Lookup]
        ENDSWITH: _ClassVar[Filter.Lookup]
        CONTAINS: _ClassVar[Filter.Lookup]
        ISTARTSWITH: _ClassVar[Filter.Lookup]
        IENDSWITH: _ClassVar[Filter.Lookup]
        ICONTAINS: _ClassVar[Filter.Lookup]
    EQ: Filter.Lookup
    NE: Filter.Lookup
    GT: Filter.Lookup
    GTE: Filter.Lookup
    LT: Filter.Lookup
    LTE: Filter.Lookup
    IN: Filter.Lookup
    NOT_IN: Filter.Lookup
    STARTSWITH: Filter.Lookup
    ENDSWITH: Filter.Lookup
    CONTAINS: Filter.Lookup
    ISTARTSWITH: Filter.Lookup
    IENDSWITH: Filter.Lookup
    ICONTAINS: Filter.Lookup
    class Comparison(_message.Message):
        __slots__ = ("field", "lookup", "value")
        FIELD_FIELD_NUMBER: _ClassVar[int]
        LOOKUP_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        field: str
        lookup: Filter.Lookup
        value: Value
        def __init__(self, field: _Optional[str] = ..., lookup: _Optional[_Union[Filter.Lookup, str]] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    class Group(_message.Message):
        __slots__ = ("filters",)
        FILTERS_FIELD_NUMBER: _ClassVar[int]
        filters: _containers.RepeatedCompositeFieldContainer[Filter]
        def __init__(self, filters: _Optional[_Iterable[_Union[Filter, _Mapping]]] = ...) -> None: ...
    COMPARE_FIELD_NUMBER: _ClassVar[int]
    ALL_OF_FIELD_NUMBER: _ClassVar[int]
    ANY_OF_FIELD_NUMBER: _ClassVar[int]
    NEGATE_FIELD_NUMBER: _ClassVar[int]
    compare: Filter.Comparison
    all_of: Filter.Group
    any_of: Filter.Group
    negate: Filter
    def __init__(self, compare: _Optional[_Union[Filter.Comparison, _Mapping]] = ..., all_of: _Optional[_Union[Filter.Group, _Mapping]] = ..., any_of: _Optional[_Union[Filter.Group, _Mapping]] = ..., negate: _Optional[_Union[Filter, _Mapping]] = ...) -> None: ...

class FindRowsRequest(_message.Message):
    __slots__ = ("table_id", "where", "order_by", "limit", "after", "at", "explain")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    ORDER_BY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    where: Filter
    order_by: _containers.RepeatedScalarFieldContainer[str]
    limit: int
    after: str
    at: BlockRef
    explain: bool
    def __init__(self, table_id: _Optional[str] = ..., where: _Optional[_Union[Filter, _Mapping]] = ..., order_by: _Optional[_Iterable[str]] = ..., limit: _Optional[int] = ..., after: _Optional[str] = ..., at: _Optional[_Union[BlockRef, _Mapping]] = ..., explain: _Optional[bool] = ...) -> None: ...

class FindRowsResponse(_message.Message):
    __slots__ = ("rows", "next", "explanation")
    class Found(_message.Message):
        __slots__ = ("row", "block")
        ROW_FIELD_NUMBER: _ClassVar[int]
        BLOCK_FIELD_NUMBER: _ClassVar[int]
        row: Row
        block: Block
        def __init__(self, row: _Optional[_Union[Row, _Mapping]] = ..., block: _Optional[_Union[Block, _Mapping]] = ...) -> None: ...
    ROWS_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[FindRowsResponse.Found]
    next: str
    explanation: str
    def __init__(self, rows: _Optional[_Iterable[_Union[FindRowsResponse.Found, _Mapping]]] = ..., next: _Optional[str] = ..., explanation: _Optional[str] = ...) -> None: ...

class ListEventsRequest(_message.Message):
    __slots__ = ("table_id", "first", "last", "where", "reverse")
    class WhereEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    first: BlockRef
    last: BlockRef
    where: _containers.MessageMap[str, Value]
    reverse: bool
    def __init__(self, table_id: _Optional[str] = ..., first: _Optional[_Union[BlockRef, _Mapping]] = ..., last: _Optional[_Union[BlockRef, _Mapping]] = ..., where: _Optional[_Mapping[str, Value]] = ..., reverse: _Optional[bool] = ...) -> None: ...

class EventRow(_message.Message):
    __slots__ = ("block", "row")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    ROW_FIELD_NUMBER: _ClassVar[int]
    block: Block
    row: Row
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ..., row: _Optional[_Union[Row, _Mapping]] = ...) -> None: ...

class ListChangesRequest(_message.Message):
    __slots__ = ("table_id", "before", "after")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    before: BlockRef
    after: BlockRef
    def __init__(self, table_id: _Optional[str] = ..., before: _Optional[_Union[BlockRef, _Mapping]] = ..., after: _Optional[_Union[BlockRef, _Mapping]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("before", "after")
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    before: Row
    after: Row
    def __init__(self, before: _Optional[_Union[Row, _Mapping]] = ..., after: _Optional[_Union[Row, _Mapping]] = ...) -> None: ...

class ListSamplesRequest(_message.Message):
    __slots__ = ("table_id", "key", "start", "end")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    key: _containers.RepeatedCompositeFieldContainer[Value]
    start: _timestamp_pb2.Timestamp
    end: _timestamp_pb2.Timestamp
    def __init__(self, table_id: _Optional[str] = ..., key: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., start: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., end: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class GetCoverageRequest(_message.Message):
    __slots__ = ("table_id",)
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    table_id: str
    def __init__(self, table_id: _Optional[str] = ...) -> None: ...

class Coverage(_message.Message):
    __slots__ = ("start", "ranges", "gaps", "consensus_height")
    START_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    CONSENSUS_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    start: int
    ranges: _containers.RepeatedCompositeFieldContainer[Range]
    gaps: _containers.RepeatedCompositeFieldContainer[Range]
    consensus_height: int
    def __init__(self, start: _Optional[int] = ..., ranges: _Optional[_Iterable[_Union[Range, _Mapping]]] = ..., gaps: _Optional[_Iterable[_Union[Range, _Mapping]]] = ..., consensus_height: _Optional[int] = ...) -> None: ...

class GetBlockRequest(_message.Message):
    __slots__ = ("at",)
    AT_FIELD_NUMBER: _ClassVar[int]
    at: BlockRef
    def __init__(self, at: _Optional[_Union[BlockRef, _Mapping]] = ...) -> None: ...

class GetBlockResponse(_message.Message):
    __slots__ = ("block",)
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    block: Block
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ...) -> None: ...

class ListBlocksRequest(_message.Message):
    __slots__ = ("limit",)
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    limit: int
    def __init__(self, limit: _Optional[int] = ...) -> None: ...

class ListBlocksResponse(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ...) -> None: ...

class GetCursorRequest(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: str
    def __init__(self, key: _Optional[str] = ...) -> None: ...

class GetCursorResponse(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: str
    def __init__(self, value: _Optional[str] = ...) -> None: ...

class SubscribeRequest(_message.Message):
    __slots__ = ("table_ids", "after")
    TABLE_IDS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    table_ids: _containers.RepeatedScalarFieldContainer[str]
    after: int
    def __init__(self, table_ids: _Optional[_Iterable[str]] = ..., after: _Optional[int] = ...) -> None: ...

class BlockSubscribeEvent(_message.Message):
    __slots__ = ("position", "committed", "reverted")
    class Committed(_message.Message):
        __slots__ = ("first", "last", "table_ids")
        FIRST_FIELD_NUMBER: _ClassVar[int]
        LAST_FIELD_NUMBER: _ClassVar[int]
        TABLE_IDS_FIELD_NUMBER: _ClassVar[int]
        first: int
        last: int
        table_ids: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ..., table_ids: _Optional[_Iterable[str]] = ...) -> None: ...
    class Reverted(_message.Message):
        __slots__ = ("to",)
        TO_FIELD_NUMBER: _ClassVar[int]
        to: int
        def __init__(self, to: _Optional[int] = ...) -> None: ...
    POSITION_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    REVERTED_FIELD_NUMBER: _ClassVar[int]
    position: int
    committed: BlockSubscribeEvent.Committed
    reverted: BlockSubscribeEvent.Reverted
    def __init__(self, position: _Optional[int] = ..., committed: _Optional[_Union[BlockSubscribeEvent.Committed, _Mapping]] = ..., reverted: _Optional[_Union[BlockSubscribeEvent.Reverted, _Mapping]] = ...) -> None: ...
