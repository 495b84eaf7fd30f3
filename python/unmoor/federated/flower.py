"""Runs a process across sites, as a Flower ServerApp and ClientApp."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

try:
    from flwr.app import Context, Message, MessageType, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
except ImportError as missing:
    raise ImportError(
        "unmoor.federated.flower needs Python 3.11 or later, and Flower: pip install 'unmoor[flower]'"
    ) from missing

from .._findings import Error, error
from . import _wire
from ._arguments import whole_number
from ._driver import Driver, OnRound, goal_of
from ._exchange import exchange
from ._layout import Misfit
from ._learner import Report
from ._process import Process
from ._round import Evaluation
from ._state import RoundResult, State
from ._wire import Failure, Unusable

__all__ = ["client_app", "server_app"]

_log = logging.getLogger("flwr")
_POLL_SECONDS = 0.5
_FAILURES = {"data-does-not-fit": Failure.DATA, "weights-do-not-fit": Failure.MODEL}


def client_app(
    process_fn: Callable[[Context], Process],
    training_data_fn: Callable[[Context], object],
    validation_data_fn: Callable[[Context], object] | None = None,
) -> ClientApp:
    """Returns the Flower app that each site runs.

    Each function is called with Flower's context, whose `node_config` holds the site's own settings.

    Args:
        process_fn: Returns the `Process`, built in the same way as on the server.
        training_data_fn: Returns the site's training data, in any form that `Process.next` takes for one
            client.
        validation_data_fn: Returns the site's data for evaluation. The default is the training data.
    """
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return Message(_answer(message, context, process_fn, training_data_fn), reply_to=message)

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        data_fn = validation_data_fn or training_data_fn
        return Message(_answer(message, context, process_fn, data_fn), reply_to=message)

    return app


def _answer(
    task: Message,
    context: Context,
    process_fn: Callable[[Context], Process],
    data_fn: Callable[[Context], object],
) -> RecordDict:
    try:
        if not _wire.is_readable(task.content):
            return _wire.pack_failure(Failure.VERSION)
        process, training = process_fn(context), task.metadata.message_type == MessageType.TRAIN
        sent = _wire.unpack_task(task.content)
        state = replace(process._initial, round=sent.round, global_model_weights=sent.global_model_weights)
        process._check(state, "the server's model")
        number = int(context.node_config.get("partition-id", context.node_id))
        data = process._learner.open(number, data_fn(context), training)
        return _wire.pack_report(process._learner.work(number, number, data, state, training), data.layout)
    except Exception as cause:
        _log.exception("This site is left out of the round")
        return _wire.pack_failure(_FAILURES.get(getattr(cause, "code", ""), Failure.OTHER))


def server_app(process_fn: Callable[[Context], Process], *, on_round: OnRound | None = None) -> ServerApp:
    """Returns the Flower app that the server runs. The app resumes from its checkpoint, if there is one.

    Flower's run config must hold `rounds`, `checkpoint` (a folder) and `min-sites`. It may also hold `sites`,
    `timeout`, `monitor` and `mode`.

    Args:
        process_fn: Takes Flower's context, and returns the `Process`.
        on_round: A function to call after each round, as in `Driver.run`.
    """
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        config = _RunConfig.read(context.run_config)
        process = process_fn(context)
        driver, sites = Driver(process, config.checkpoint), _Sites(grid, process, config)
        _log.info("%d of %d rounds are finished in %s", driver.state.round, config.rounds, config.checkpoint)
        driver._drive(sites.train, sites.evaluate, config.rounds, config.goal, _log_round, on_round)
        _log.info("Done; the best model is that of round %d", driver.best_round or driver.state.round)

    return app


def _log_round(entry: dict[str, Any]) -> None:
    _log.info(
        "Finished round %(round)d: train %(train)s, validation %(validation)s, dropped %(dropped)s", entry
    )
    if "aggregator" in entry:
        _log.info("In this round the aggregator measured %(aggregator)s", entry)


@dataclass(frozen=True)
class _RunConfig:
    rounds: int
    checkpoint: Path
    min_sites: int
    sites: int
    timeout: int
    goal: tuple[str, str] | None

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> _RunConfig:
        for name in ("rounds", "checkpoint", "min-sites"):
            if config.get(name, "") == "":
                advice = "Set it under [tool.flwr.app.config] in the app's pyproject.toml."
                raise error("invalid-option", "run config", f"it has no {name}", advice)
        min_sites = whole_number("min-sites", config["min-sites"])
        return cls(
            rounds=whole_number("rounds", config["rounds"]),
            checkpoint=Path(config["checkpoint"]).expanduser().absolute(),
            min_sites=min_sites,
            sites=whole_number("sites", config.get("sites", min_sites), least=min_sites),
            timeout=whole_number("timeout", config.get("timeout", 600)),
            goal=goal_of(config.get("monitor", "loss") or None, config.get("mode")),
        )


class _Sites:
    """The clients of a process, behind Flower's grid."""

    def __init__(self, grid: Grid, process: Process, config: _RunConfig) -> None:
        self._grid, self._process, self._config = grid, process, config
        self._awaited = config.sites
        self._absent: set[int] = set()
        if (process._settings.clients_per_round or config.min_sites) < config.min_sites:
            raise error(
                "invalid-option",
                "min-sites",
                "it is more than clients_per_round",
                "Lower min-sites, or raise clients_per_round.",
            )

    def train(self, state: State) -> RoundResult:
        nodes = self._connected()
        self._require(len(nodes), "are connected", state)
        this_round = self._process._round(state)
        drawn = [nodes[at] for at in self._process._draw(state, len(nodes))]
        this_round.collect(self._reports(this_round, drawn))
        self._require(this_round.accepted, "gave a valid update", state)
        return this_round.finish()

    def evaluate(self, state: State) -> dict[str, Any]:
        """With too few sites the round still counts, but its model cannot become the best."""
        if self._config.goal is None:
            return {}
        evaluation = self._process._evaluation(state)
        evaluation.collect(self._reports(evaluation, sorted(set(self._grid.get_node_ids()) - self._absent)))
        return evaluation.metrics() if evaluation.accepted >= self._config.min_sites else {}

    def _connected(self) -> list[int]:
        """Waits for all `sites` before the first round, and later for `min-sites`."""
        deadline = time.monotonic() + self._config.timeout
        while len(nodes := sorted(self._grid.get_node_ids())) < self._awaited and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._awaited = self._config.min_sites
        return nodes

    def _require(self, count: int, what: str, state: State) -> None:
        if count < self._config.min_sites:
            cause = f"{count} sites {what}, and min-sites is {self._config.min_sites}"
            advice = (
                f"Bring sites back and run again: the checkpoint holds all {state.round} finished rounds."
            )
            raise error("too-few-sites", f"round {state.round + 1}", cause, advice)

    def _reports(self, collector: Evaluation, nodes: list[int]) -> Iterator[tuple[int, Report]]:
        """Yields the reports that can be read, and has the collector drop the other sites."""
        self._absent = set(nodes)
        for node, reply in self._exchange(collector, nodes):
            if reply.has_error():
                collector.drop(
                    node,
                    "the site crashed, answered too late or does not have the app (Flower's error "
                    f"{reply.error.code})",
                )
                continue
            self._absent.remove(node)
            try:
                report, layout = _wire.unpack_report(reply.content)
                if layout is not None:
                    self._process._learner.rehearse(layout, collector.training)
            except (Error, Misfit, Unusable) as fault:
                collector.drop(node, str(fault.args[0]))
            else:
                yield node, report
        for node in sorted(self._absent - set(collector.dropped)):
            collector.drop(node, f"it did not answer within {self._config.timeout} seconds")

    def _exchange(self, collector: Evaluation, nodes: list[int]) -> Iterator[tuple[int, Message]]:
        content, timeout = _wire.pack_task(collector.state), self._config.timeout
        kind = MessageType.TRAIN if collector.training else MessageType.EVALUATE
        group = str(collector.state.round + collector.training)
        tasks = {node: Message(content, node, kind, ttl=timeout, group_id=group) for node in nodes}
        return exchange(self._grid, tasks, timeout)
