"""Reading and averaging the replies that `FlrspMod` makes, for another app's strategy."""

import math
from collections.abc import Mapping
from typing import Any

from flwr.app import RecordDict

from flrsp.errors import BadInputError, FlrspError
from flrsp.model.layout import Layout
from flrsp.strategies.collector import Collector
from flrsp.strategies.exchange import Answer
from flrsp.updates import numpy_client, wire
from flrsp.updates.sum import Sum
from flrsp.updates.update import Update


def header_in(content: RecordDict) -> Mapping[str, Any]:
    """Empty if the reply is not the mod's."""
    if wire.HEADER in content.config_records:
        return content.config_records[wire.HEADER]
    metrics: Mapping[str, Any] = content.config_records.get(numpy_client.METRICS, {})
    prefix = numpy_client.HEADER_PREFIX
    return {key.removeprefix(prefix): metrics[key] for key in metrics if key.startswith(prefix)}


def update_in(content: RecordDict) -> Update:
    if not header_in(content):
        raise BadInputError("it is not an FLRSP update. Do clients run FlrspMod?")
    if numpy_client.ARRAYS not in content.array_records:
        return wire.decode_update(content)
    try:
        arrays = content.array_records[numpy_client.ARRAYS].to_numpy_ndarrays()
    except (*wire.MALFORMED, EOFError) as error:
        raise BadInputError(f"its arrays cannot be read ({error!r})") from error
    return wire.update_from(arrays, header_in(content))


def metric_in(content: RecordDict, key: str) -> float | None:
    values = (metrics.get(key) for metrics in content.metric_records.values())
    return next((value for value in values if isinstance(value, int | float)), None)


def collect_replies(answers: Mapping[int, Answer], layout: Layout, weight_key: str) -> Collector:
    """Add them up in the order of their nodes. If there are some and none is usable, say why."""

    def read(client: str, content: RecordDict) -> tuple[Update, float]:
        update, weight = update_in(content), metric_in(content, weight_key)
        if weight is None or not 0 <= weight < math.inf:
            raise BadInputError(f"it needs a weight of 0 or more in the metric {weight_key}")
        return update, weight

    collector = Collector(map(str, sorted(answers)), Sum(layout.size), read)
    collector.collect((str(node), answer) for node, answer in answers.items())
    if collector.left_out and not collector.accepted:
        causes = [f"Node {node}: {cause}" for node, cause in collector.left_out.items()]
        raise FlrspError("\n".join(["No reply could be used.", *causes]))
    return collector
