"""Writes a whole fit call as a bundle."""

from __future__ import annotations

import reprlib
import secrets
from contextlib import suppress
from typing import Any

from .. import _pickling
from .._findings import Error, error
from . import _arguments, _code, _files
from ._bundle import CALL, SETUP, TOPS, Writer, holds_bundle
from ._flavour import Flavour, checked_model
from ._inputs import Inputs
from ._journal import Journal
from ._rehearsal import builds_from_data
from ._storage import Location, Store, open_store


def pack(model: object, remote_dir: Location, *, overwrite: bool = False, **fit_kwargs: Any) -> None:
    """Writes `model.fit(**fit_kwargs)` to `remote_dir`, for `python -m unmoor.remote remote_dir` to run.

    `remote_dir` is a folder, or an `s3://`, `gs://` or `az://` address. A bundle that is there is replaced,
    with its results, only if `overwrite` is true. Nothing that you pass changes, except that a generator is
    read.
    """
    model = checked_model(model)
    flavour = Flavour.of(model)
    _arguments.check(flavour, model, fit_kwargs)
    store = open_store(remote_dir)
    _check_room(store, overwrite)

    callbacks = _arguments.callback_list(flavour, fit_kwargs.get("callbacks"))
    others = {
        name: value for name, value in fit_kwargs.items() if name not in (*_arguments.DATA, "callbacks")
    }
    setup = {
        "settings": flavour.settings(),
        "random_state": flavour.random_state(),
        "seed": secrets.randbits(31),
        "builds_from_data": builds_from_data(flavour, model),
        "files": _files.plan(flavour, callbacks, store),
    }
    with flavour.keeping_random_state():
        call = _arguments.pickled(model, callbacks, others)
        code = _code.sources(call)
    writer = Writer(store)
    with flavour.keeping_random_state(), Inputs(flavour, model, fit_kwargs) as inputs:
        inputs.stage()
        if overwrite:
            Journal(store).stop_runners()
        try:
            writer.begin()
            setup["inputs"] = inputs.write(writer)
            pickled_setup = _pickling.dump_data(setup, 4)
            code |= _code.sources(pickled_setup, *inputs.structures())
            for name, content in {CALL: call, SETUP: pickled_setup, **code}.items():
                writer.put(name, content)
            writer.commit(
                {
                    "keras": flavour.package,
                    "environment": flavour.environment(),
                    "libraries": flavour.libraries(),
                    "data": inputs.descriptions,
                    "arguments": {name: reprlib.repr(value) for name, value in others.items()},
                    "callbacks": [type(callback).__name__ for callback in callbacks],
                }
            )
        except BaseException:
            with suppress(Error):
                writer.abandon()
            raise


def _check_room(store: Store, overwrite: bool) -> None:
    if holds_bundle(store):
        if not overwrite:
            advice = (
                "Choose another remote_dir, fetch this job with attach(remote_dir), or pass overwrite=True."
            )
            raise error("bundle-exists", store.location, "a bundle is already here", advice)
        return
    for top in TOPS:
        if store.names(top):
            cause = f"there is no sound bundle here, and one would replace `{top}`"
            raise error(
                "bundle-exists", store.location, cause, "Choose another remote_dir, or empty this one."
            )
