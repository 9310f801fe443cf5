"""Which client each Flower node is, and who is ready to take part."""

import time
from collections import Counter
from collections.abc import Callable, Mapping

from flwr.app import ConfigRecord
from flwr.serverapp import Grid

from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.messages.introduction import Introduction
from flrsp.strategies.exchange import GONE, LATE, Answer, Mailbox, answer_in
from flrsp.strategies.instructions import Instructor

Registered = Callable[[], Mapping[int, str]]
"""The sites' names by node id. Sites are added and removed while a run goes on."""
ASK_AGAIN_SECONDS = 2
LOOK_SECONDS = 0.05
UNANSWERED = "it has yet to say who it is; a site first decodes its images"


def client_order(name: str) -> tuple[int, str]:
    """A fixed order of clients, in which client 2 comes before client 10."""
    return len(name), name


def count_nodes(grid: Grid) -> int:
    """The number of nodes, once no more are connecting."""
    before = 0
    while True:
        count = len(list(grid.get_node_ids()))
        if count and count == before:
            return count
        before = count
        time.sleep(0.2)


class Roster:
    """Nodes are asked in the background, so that one that is slow or waiting delays no round."""

    def __init__(
        self,
        settings: Settings,
        mailbox: Mailbox,
        instructor: Instructor,
        registered: Registered | None = None,
    ):
        self.settings, self.mailbox, self.instructor = settings, mailbox, instructor
        self._registered, self._names = registered, dict[int, str]()
        self.members: dict[int, Introduction] = {}
        self.sizes: set[int] = set()
        """Every number of images that a client has had."""
        self.fingerprint = ""
        """Of the secret that a sealed run uses. Until a round has fixed it, that of most sites."""
        self._online: set[int] = set()
        self._waiting: dict[int, str] = {}
        self._refused: dict[int, str] = {}
        self._asked_at: dict[int, float] = {}

    def wait_for(
        self, wanted: int, server_round: int, on_wait: Callable[[dict[str, str]], None]
    ) -> None:
        """Until so many are ready, or all have answered, for one round's timeout at the most."""
        started, timeout = time.monotonic(), self.settings.round_timeout
        while True:
            self._refresh(server_round)
            ready = len(self.ready())
            answered = len(self._online & (self.members.keys() | self._refused.keys()))
            all_have_answered = answered >= max(self.settings.clients, len(self._online))
            timed_out = timeout is not None and time.monotonic() - started > timeout
            if ready >= wanted or all_have_answered or timed_out:
                on_wait({})
                return
            on_wait(self.absent())
            time.sleep(LOOK_SECONDS)

    def ready(self) -> dict[str, int]:
        """The node of each client that is online and has images, in client order."""
        fingerprint = self._usual_fingerprint()
        nodes = {
            member.name: node
            for node, member in self.members.items()
            if node in self._online and member.examples and member.fingerprint == fingerprint
        }
        return {name: nodes[name] for name in sorted(nodes, key=client_order)}

    def absent(self) -> dict[str, str]:
        """Who is not ready, and why. A site that no run counts on is not missed."""
        causes, fingerprint = {}, self._usual_fingerprint()
        too_few = len(self.ready()) < self.settings.clients
        for node in self._online | self._names.keys():
            name, member = self._names.get(node, f"node {node}"), self.members.get(node)
            if node not in self._online:
                if too_few or node in self._asked_at:
                    causes[name] = GONE
            elif not member:
                causes[name] = self._refused.get(node) or self._waiting.get(node) or UNANSWERED
            elif member.fingerprint != fingerprint:
                causes[name] = "its secret.key is not that of the other sites"
        return dict(sorted(causes.items()))

    def forget(self, node: int) -> None:
        """Ask a site again who it is. After a failure, its images may have changed."""
        self.members.pop(node, None)

    def settle_fingerprint(self) -> str:
        self.fingerprint = self._usual_fingerprint()
        return self.fingerprint

    def _usual_fingerprint(self) -> str:
        by_name = sorted(self.members.values(), key=lambda member: member.name)
        counts = Counter(member.fingerprint for member in by_name)
        return self.fingerprint or max(counts, key=counts.__getitem__, default="")

    def _refresh(self, server_round: int) -> None:
        self._online = set(self.mailbox.grid.get_node_ids())
        if self._registered:
            named = self.settings.sites
            everyone = self._registered().items()
            self._names = {node: name for node, name in everyone if not named or name in named}
            self._online &= self._names.keys()
            for node in self.members.keys() - self._online:
                self.forget(node)
        self._hear()
        now = time.monotonic()
        busy = {question.metadata.dst_node_id for question in self.mailbox.pending.values()}
        strangers = [
            node
            for node in self._online - self.members.keys() - busy
            if node not in self._asked_at or now - self._asked_at[node] > ASK_AGAIN_SECONDS
        ]
        self._asked_at |= dict.fromkeys(strangers, now)
        nothing = self.instructor.pack(None)
        self.mailbox.send(
            self.instructor.message("query", node, server_round, nothing) for node in strangers
        )

    def _hear(self) -> None:
        for question, reply in self.mailbox.arrived():
            node, answer = question.metadata.dst_node_id, answer_in(reply)
            self._waiting.pop(node, None)
            self._refused.pop(node, None)
            if answer in (GONE, LATE):
                continue
            try:
                introduction = self._read(node, answer)
            except BadInputError as error:
                self._refused[node] = str(error)
                continue
            if introduction.waiting:
                self._waiting[node] = introduction.waiting
            else:
                self.members[node] = introduction
                self.sizes.add(introduction.examples)

    def _read(self, node: int, answer: Answer) -> Introduction:
        if isinstance(answer, str):
            raise BadInputError(answer)
        text = answer.config_records.get("client", ConfigRecord()).get("introduction")
        introduction = Introduction.from_json(str(text), "its introduction")
        if self._registered and introduction.name != self._names.get(node):
            raise BadInputError(
                "the name in its site.toml is not the one that its key was made for"
            )
        return introduction
