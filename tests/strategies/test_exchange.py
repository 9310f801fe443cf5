"""One site's reply must not hold up or end the round for the others."""

import re
from pathlib import Path
from threading import Event

from flwr.app import Message, RecordDict
from flwr.supercore.inflatable import inflatable_utils
from flwr.supernode import start_client_internal

from flrsp.experiments.runtime import flower_pauses
from flrsp.strategies.exchange import SiteMailbox, answer_in
from tests.support.federations import LocalGrid


def test_a_stalled_upload_and_a_malformed_reply_hold_up_nobody():
    """As Flower's own grid does, this one blocks on the first and raises on the second."""
    grid = LocalGrid([{}] * 4, app=lambda message, context: Message(RecordDict(), reply_to=message))
    stalled, malformed, *honest = questions = [
        Message(RecordDict(), n, "train") for n in grid.nodes
    ]
    pull, released = grid.pull_messages, Event()

    def pull_as_flower_does(ids):
        if stalled.metadata.message_id in ids:
            released.wait()
        if malformed.metadata.message_id in ids:
            raise KeyError("NoSuchRecord")
        return pull(ids)

    grid.pull_messages = pull_as_flower_does
    replies = SiteMailbox(grid).exchange(questions, timeout=None)
    answers = {r.metadata.reply_to_message_id: answer_in(r) for r in (next(replies) for _ in "123")}
    assert "malformed" in answers[malformed.metadata.message_id]
    assert all(isinstance(answers[each.metadata.message_id], RecordDict) for each in honest)
    released.set()
    assert [r.metadata.reply_to_message_id for r in replies] == [stalled.metadata.message_id]


def test_the_pauses_that_we_shorten_are_still_flowers():
    for pull in (inflatable_utils.pull_objects, inflatable_utils.pull_and_inflate_object_from_tree):
        assert flower_pauses.RETRY.keys() <= pull.__kwdefaults__.keys()
    source = Path(start_client_internal.__file__).read_text()
    assert set(re.findall(r"time\.sleep\((.*)\)", source)) == {"0.5", "3"}
    assert "time" in vars(start_client_internal)
