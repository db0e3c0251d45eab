"""Answers Kafka's requests, each in the lowest version that librdkafka and aiokafka both work with.

A handler takes the fields of aiokafka's request schema, and returns those of the response's.
"""

import secrets
import struct
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from aiokafka import errors
from aiokafka.protocol import admin, commit, coordination, fetch, group, metadata, offset, produce
from aiokafka.protocol.transaction import InitProducerIdRequest_v0

from forewarn.schemas.topics import Topics
from forewarn.streams.embedded.log import Commit, Log, Partition

HOST = "127.0.0.1"
BATCH_BYTES = 2**20 + 2**12
FETCH_BYTES = 16 * 2**20
GROUPS = 1000
_REMEMBERED_BATCHES = 10_000
_NODE = 1
_LATEST, _EARLIEST = -1, -2
# Length, magic, last offset delta, latest timestamp, and the producer's id, epoch and sequence.
_BATCH_HEADER = struct.Struct(">8xi4xb6xi8xq14s4x")
_NO_PRODUCER = b"\xff" * 8
_UNKNOWN = errors.UnknownTopicOrPartitionError.errno

PRODUCE, FETCH, VERSIONS = (
    produce.ProduceRequest_v3,
    fetch.FetchRequest_v4,
    admin.ApiVersionRequest_v0,
)

Fields = tuple[Any, ...]
ByTopic = list[tuple[str, list[Any]]]


class Api:
    def __init__(
        self, log: Log, prefix: str, port: int, grown: Callable[[Partition], None]
    ) -> None:
        self._log, self._prefix, self._port, self._grown = log, f"{prefix}.", port, grown
        names = Topics.with_prefix(prefix)._asdict()
        self.partitions = {(names[topic], n): p for (topic, n), p in log.partitions.items()}
        self.counts = {name: number + 1 for name, number in self.partitions}
        self._members: dict[str, str] = {}
        self._appended: OrderedDict[tuple[Partition, bytes], int] = OrderedDict()
        handlers: dict[Any, Callable[..., Fields]] = {
            PRODUCE: self._produce,
            FETCH: self._fetch,
            offset.OffsetRequest_v1: self._list_offsets,
            metadata.MetadataRequest_v1: self._metadata,
            commit.OffsetCommitRequest_v2: self._commit,
            commit.OffsetFetchRequest_v1: self._committed,
            coordination.FindCoordinatorRequest_v0: lambda _: (0, _NODE, HOST, port),
            group.JoinGroupRequest_v1: self._join,
            group.SyncGroupRequest_v0: self._sync,
            group.HeartbeatRequest_v0: lambda name, _, member: (self._check(name, member),),
            group.LeaveGroupRequest_v0: self._leave,
            InitProducerIdRequest_v0: lambda *_: (0, 0, secrets.randbits(62), 0),
            VERSIONS: lambda: (0, self.versions),
        }
        self.handlers = {(k.API_KEY, k.API_VERSION): (k, handle) for k, handle in handlers.items()}
        self.versions = [(key, version, version) for key, version in self.handlers]

    def _each(self, topics: ByTopic, answer: Callable[..., Fields], blank: Fields) -> ByTopic:
        """Answers for each partition. `blank` follows the error code of an unknown one."""

        def one(topic: str, number: int, *fields: Any) -> Fields:
            found = self.partitions.get((topic, number))
            return (number, *answer(found, *fields)) if found else (number, _UNKNOWN, *blank)

        return [(topic, [one(topic, *fields) for fields in asked]) for topic, asked in topics]

    def _produce(self, _transaction: str, _acks: int, _timeout: int, topics: ByTopic) -> Fields:
        return self._each(topics, self._append, (-1, -1)), 0

    def _append(self, partition: Partition, data: bytes) -> Fields:
        length, magic, last, timestamp, sequence = _BATCH_HEADER.unpack_from(data)
        if len(data) > BATCH_BYTES:
            return errors.MessageSizeTooLargeError.errno, -1, -1
        if magic != 2 or length != len(data) - 12 or last < 0:
            return errors.CorruptRecordException.errno, -1, -1
        # A producer sends a batch again when its connection closed before the answer.
        if (first := self._appended.get((partition, sequence))) is None:
            first = partition.append(data, last + 1, timestamp)
            self._grown(partition)
            if not sequence.startswith(_NO_PRODUCER):
                self._appended[partition, sequence] = first
                if len(self._appended) > _REMEMBERED_BATCHES:
                    self._appended.popitem(last=False)
        return 0, first, -1

    def awaited(self, topics: ByTopic) -> set[Partition]:
        """The partitions of a fetch, if it is at the end of them all, and else none."""
        found = set()
        for topic, asked in topics:
            for number, start, _ in asked:
                if (partition := self.partitions.get((topic, number))) and start == partition.end:
                    found.add(partition)
                else:
                    return set()
        return found

    def _fetch(
        self, _id: int, _ms: int, _min: int, room: int, _level: int, topics: ByTopic
    ) -> Fields:
        room = min(room, FETCH_BYTES)

        def read(partition: Partition, start: int, size: int) -> Fields:
            nonlocal room
            end = partition.end
            if not partition.start <= start <= end:
                return errors.OffsetOutOfRangeError.errno, end, end, None, b""
            data = partition.read(start, min(size, room)) if start < end and room > 0 else b""
            room -= len(data)
            return 0, end, end, None, data

        return 0, self._each(topics, read, (-1, -1, None, b""))

    def _list_offsets(self, _replica: int, topics: ByTopic) -> Fields:
        def find(partition: Partition, moment: int) -> Fields:
            if moment in (_LATEST, _EARLIEST):
                return 0, -1, partition.end if moment == _LATEST else partition.start
            return 0, *partition.stamped_since(moment)

        return (self._each(topics, find, (-1, -1)),)

    def _metadata(self, names: list[str] | None) -> Fields:
        topics = []
        for name in self.counts if names is None else names:
            led = [(0, n, _NODE, [_NODE], [_NODE]) for n in range(self.counts.get(name, 0))]
            topics.append((0 if led else _UNKNOWN, name, False, led))
        return [(_NODE, HOST, self._port, None)], _NODE, topics

    def _commit(self, name: str, generation: int, member: str, _ms: int, topics: ByTopic) -> Fields:
        error, commits = self._check(name, member) if generation >= 0 else 0, {}

        def note(partition: Partition, position: int, text: str | None) -> Fields:
            commits[partition.place] = Commit(position, text or "")
            return (error,)

        answer, reader = self._each(topics, note, ()), name.removeprefix(self._prefix)
        if reader not in self._log.commits and len(self._log.commits) >= GROUPS:
            error = errors.GroupAuthorizationFailedError.errno
            return (self._each(topics, note, ()),)
        if not error:
            self._log.commit(reader, commits)
        return (answer,)

    def _committed(self, name: str, topics: ByTopic) -> Fields:
        commits = self._log.commits.get(name.removeprefix(self._prefix), {})

        def one(topic: str, number: int) -> Fields:
            if (partition := self.partitions.get((topic, number))) is None:
                return number, -1, "", _UNKNOWN
            return number, *commits.get(partition.place, (-1, "")), 0

        return ([(topic, [one(topic, n) for n in numbers]) for topic, numbers in topics],)

    def _join(self, name: str, *fields: Any) -> Fields:
        """A group has one member. Each join gets a new id, which ends the last member's turn."""
        if name not in self._members and len(self._members) >= GROUPS:
            return errors.GroupAuthorizationFailedError.errno, -1, "", "", "", []
        member = self._members[name] = secrets.token_hex(8)
        protocol, subscription = fields[-1][0]
        return 0, 1, protocol, member, member, [(member, subscription)]

    def _sync(self, name: str, _generation: int, member: str, shares: list[Any]) -> Fields:
        return self._check(name, member), dict(shares).get(member, b"")

    def _leave(self, name: str, member: str) -> Fields:
        if not (error := self._check(name, member)):
            del self._members[name]
        return (error,)

    def _check(self, name: str, member: str) -> int:
        return 0 if self._members.get(name) == member else int(errors.UnknownMemberIdError.errno)
