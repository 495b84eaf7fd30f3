"""Writes a whole fit call as a bundle."""

from __future__ import annotations

import reprlib
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .. import _pickling
from .._findings import Error, error
from .._protocols import KerasModel
from . import _arguments, _code, _files
from ._bundle import CALL, PACKING, SETUP, TOPS, Seal, has_manifest, still_holds
from ._claim import Claim
from ._flavour import Flavour, checked_model
from ._inputs import Inputs
from ._journal import Journal
from ._progress import telling
from ._rehearsal import builds_from_data
from ._storage import Location, Store, check_location, open_store
from ._writer import Writer


def pack(model: object, remote_dir: Location, *, overwrite: bool = False, **fit_kwargs: Any) -> None:
    """Saves the call `model.fit(**fit_kwargs)` as a bundle, without running it.

    A bundle is a set of files with the model, the data, the callbacks and your local modules. `python -m
    unmoor.remote remote_dir` runs it, and `attach` follows it. Packing changes nothing that you pass, except
    that it reads batches from a generator.

    Args:
        model: A compiled Keras model.
        remote_dir: A folder, or an `s3://`, `gs://` or `az://` address.
        overwrite: Whether to replace a bundle that is already in `remote_dir`, together with its results.
        **fit_kwargs: The arguments of `model.fit`, such as `x`, `y`, `epochs` and `callbacks`.

    Raises:
        Error: `remote_dir` is in use or cannot be written, something cannot be pickled, or the data never
            ends and no number of steps is given.
        TypeError, ValueError: An argument is wrong, or the model is not compiled.
    """
    model = checked_model(model)
    check_location(remote_dir)
    _arguments.check(Flavour.of(model), model, fit_kwargs)
    write_bundle(model, open_store(remote_dir), overwrite, fit_kwargs)


def write_bundle(
    model: KerasModel, store: Store, overwrite: bool, fit_kwargs: dict[str, Any]
) -> dict[str, Seal]:
    """Packs a call that has been checked, and returns the bundle's files."""
    flavour = Flavour.of(model)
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
    with ExitStack() as stack:
        with telling("Packing the model and its data", fit_kwargs):
            with flavour.keeping_random_state():
                call = _arguments.pickled(model, callbacks, others)
                code = _code.sources(call)
            stack.enter_context(flavour.keeping_random_state())
            inputs = stack.enter_context(Inputs(flavour, model, fit_kwargs))
            inputs.stage()
        writer = stack.enter_context(_writing(store, overwrite, fit_kwargs))
        setup["inputs"] = inputs.write(writer)
        pickled_setup = _pickling.dump_data(setup, 4)
        code |= _code.sources(pickled_setup, *inputs.structures())
        for name, content in {CALL: call, SETUP: pickled_setup, **code}.items():
            writer.put(name, content)
        return writer.commit(
            {
                "keras": flavour.package,
                "environment": flavour.environment(),
                "libraries": flavour.libraries(),
                "data": inputs.descriptions,
                "arguments": {name: reprlib.repr(value) for name, value in others.items()},
                "callbacks": [type(callback).__name__ for callback in callbacks],
            }
        )


def withdraw(store: Store, files: dict[str, Seal]) -> None:
    """Removes a bundle, unless another call has replaced it."""
    with suppress(Error), Claim(store, take_over=False) as claim:
        if still_holds(store, files):
            Writer(store, claim).clear()


@contextmanager
def _writing(store: Store, overwrite: bool, fit_kwargs: dict[str, Any]) -> Iterator[Writer]:
    """Claims the place and empties it. After a failure, it is empty again."""
    claim = Claim(store, take_over=overwrite)
    writer = Writer(store, claim)

    def amount() -> str:
        return f", at least {size / 1e6:.0f} MB so far" if (size := writer.written()) >= 1e6 else ""

    with telling(f"Writing to {store.location}", fit_kwargs, amount), claim:
        if overwrite:
            Journal(store).stop_runners()
        elif has_manifest(store):
            # Another call has finished since the first look.
            raise _occupied(store)
        try:
            writer.clear()
            yield writer
        except BaseException:
            writer.abandon()
            raise


def _check_room(store: Store, overwrite: bool) -> None:
    # List the files before looking for the markers, so that those of a running pack call never look foreign.
    taken = next((top for top in TOPS if store.names(top)), None)
    if store.get(PACKING) is not None or has_manifest(store):
        if not overwrite:
            raise _occupied(store)
    elif taken:
        cause = f"`{taken}` here is not part of a valid bundle, and packing a job would overwrite it"
        raise error("bundle-exists", store.location, cause, "Choose another remote_dir, or empty this one.")


def _occupied(store: Store) -> Error:
    advice = "Choose another remote_dir, fetch this job with attach(remote_dir), or pass overwrite=True."
    return error("bundle-exists", store.location, "a bundle is already here", advice)
