"""Which tokens' keys and values lie in which slots of the KV cache."""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.engines.interface import Tokens

Slots = NDArray[np.int64]


class _Node:
    __slots__ = ("children", "parent", "slots", "tokens", "used")

    def __init__(self, parent: "_Node | None", tokens: Tokens, slots: Slots, used: int) -> None:
        self.parent = parent
        self.tokens = tokens
        self.slots = slots
        self.used = used
        self.children: dict[int, _Node] = {}
        if parent is not None:
            parent.children[int(tokens[0])] = self

    def __lt__(self, other: "_Node") -> bool:
        return self.used < other.used


class PrefixTree:
    """A radix tree, so prompts share the slots of whatever they begin with, token for token.

    When the slots run out, the ends of the least recently used prompts go first. What was found or
    added since `begin_batch` stays.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._batch = 0
        self.clear()

    def clear(self) -> None:
        self._root = _Node(None, np.empty(0, np.int32), np.empty(0, np.int64), 0)
        self._free: Slots = np.arange(self.capacity)

    def begin_batch(self) -> None:
        self._batch += 1

    def find(self, tokens: Tokens) -> int:
        """How many of the first tokens have slots."""
        return self._descend(tokens)[1]

    def add(self, tokens: Tokens) -> Slots:
        """Every token's slot. The caller must fill those that `find` did not count."""
        node, known = self._descend(tokens)
        if known < len(tokens):
            slots = self._take(len(tokens) - known)
            if node.children or node is self._root:
                node = _Node(node, tokens[known:].copy(), slots, self._batch)
            else:  # or every generated token would be a node
                node.tokens = np.concatenate([node.tokens, tokens[known:]])
                node.slots = np.concatenate([node.slots, slots])
        path = [node.slots]
        while node.parent is not None:
            node = node.parent
            path.append(node.slots)
        return np.concatenate(path[::-1])

    def _descend(self, tokens: Tokens) -> tuple[_Node, int]:
        """The node that ends where the tokens leave the tree, and its depth."""
        node, depth = self._root, 0
        while depth < len(tokens) and (child := node.children.get(int(tokens[depth]))):
            ahead = tokens[depth : depth + len(child.tokens)]
            differing = np.flatnonzero(child.tokens[: len(ahead)] != ahead)
            shared = int(differing[0]) if len(differing) else len(ahead)
            node = child if shared == len(child.tokens) else self._split(child, shared)
            node.used = self._batch
            depth += shared
        return node, depth

    @staticmethod
    def _split(node: _Node, at: int) -> _Node:
        # Copies, since a slice would keep the whole array alive after the rest is evicted.
        upper = _Node(node.parent, node.tokens[:at].copy(), node.slots[:at].copy(), node.used)
        node.parent, node.tokens, node.slots = (
            upper,
            node.tokens[at:].copy(),
            node.slots[at:].copy(),
        )
        upper.children[int(node.tokens[0])] = node
        return upper

    def _take(self, count: int) -> Slots:
        if len(self._free) < count:
            # More than is needed, since finding the leaves walks the whole tree.
            self._evict(count - len(self._free) + self.capacity // 64)
        if len(self._free) < count:
            raise MemoryError("one batch holds more tokens than the KV cache")
        taken, self._free = self._free[:count].copy(), self._free[count:]
        return taken

    def _evict(self, wanted: int) -> None:
        leaves, freed = list(self._leaves()), [self._free]
        heapq.heapify(leaves)
        while wanted > 0 and leaves and (leaf := heapq.heappop(leaves)).used < self._batch:
            if (parent := leaf.parent) is None:
                continue
            kept = max(0, len(leaf.slots) - wanted)
            freed.append(leaf.slots[kept:])
            wanted -= len(freed[-1])
            if kept:
                leaf.tokens, leaf.slots = leaf.tokens[:kept].copy(), leaf.slots[:kept].copy()
                continue
            del parent.children[int(leaf.tokens[0])]
            if not parent.children:
                heapq.heappush(leaves, parent)
        self._free = np.concatenate(freed)

    def _leaves(self) -> Iterator[_Node]:
        nodes = [self._root]
        while nodes:
            node = nodes.pop()
            nodes += node.children.values()
            if not node.children:
                yield node
