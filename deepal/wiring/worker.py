"""What every rank but 0 does. `devices=N` runs this module in each process that it starts."""

import logging
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from deepal.config.run_config import RunConfig
from deepal.data.configured import load_configured
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime import progress
from deepal.runtime.cards import take_device
from deepal.runtime.devices import choose_device, determinism
from deepal.runtime.processes import connect
from deepal.runtime.team import JobEnded, Team
from deepal.wiring.embedded_arrays import help_embed
from deepal.wiring.model_setup import set_up_model
from deepal.wiring.run_data import make_learner, prepare_data


def serve(team: Team) -> None:
    """One job after another, until rank 0 has no more."""
    logging.getLogger("deepal").setLevel(logging.ERROR)  # Rank 0 says it all.
    progress.console.quiet = True
    team.in_step, device = False, "cpu"  # Whatever ends this early, the others do not know of it.
    while message := team.tell():
        if isinstance(message, str):  # The next job's kind of device
            with suppress(UserError):  # Rank 0 meets it too, and sends no job.
                device = str(take_device(team, message))
        else:
            config, *rest = message
            with suppress(JobEnded):
                _work(team, config.changed({"device": device}), rest)
    team.in_step = True


def _work(team: Team, config: RunConfig, run: Sequence[Any]) -> None:
    """run: its classes, and where its ids lie. Without those, the job is only to embed."""
    failure = None
    with determinism(config.deterministic):
        try:
            _set_up(team, config, *run) if run else help_embed(config, team)
        except UserError as error:
            failure = error  # If rank 0 meets it too, no order comes, and the next job can start.
        while order := team.tell():
            if failure:
                raise failure
            team.obey(*order)


def _set_up(team: Team, config: RunConfig, classes: list[str], positions: Ids | None) -> None:
    data = replace(load_configured(config.data, config.cache), classes=classes)
    setup = set_up_model(config, data, choose_device(config.device))
    data = data if positions is None else data.take(positions)
    make_learner(setup, prepare_data(setup, data, None, False, team), None, team)


def _end_with_parent() -> None:
    os.read(0, 1)  # Nothing is ever sent. The pipe closes when rank 0 dies.
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    own = connect(sys.argv[1], *map(int, sys.argv[2:]))
    try:
        serve(own)
    except (UserError, ConnectionError) as error:
        sys.exit(f"Process {own.rank}: {error}")
    finally:
        own.leave()
