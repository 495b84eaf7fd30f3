"""A TensorFlow 1 session's graph and present state, as a SavedModel. Its own graph is not changed."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from .._protocols import Operation, Session, Tensor

_READERS = ("ReadVariableOp", "LookupTableExportV2")


def _state(session: Session) -> dict[str, list[Any]]:
    """The values of each variable and mutable table that has been initialised, by the name of its node."""
    import tensorflow as tf

    state = {}
    for op in session.graph.get_operations():
        readers = [op] if op.type in ("Variable", "VariableV2") else []
        if op.type == "VarHandleOp" or op.type.startswith("MutableHashTable"):
            # A read that waits for other ops would run them.
            readers = [
                use for use in op.outputs[0].consumers() if use.type in _READERS and not use.control_inputs
            ]
        with suppress(tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            if readers:
                state[op.name] = session.run(readers[0].outputs)
    return state


def save(session: Session, folder: Path) -> None:
    import tensorflow as tf

    v1, raw, state = tf.compat.v1, tf.raw_ops, _state(session)
    with tf.Graph().as_default() as graph, v1.Session() as copy:
        graph_def = session.graph.as_graph_def()
        for node in graph_def.node:
            node.ClearField("device")
        tf.import_graph_def(graph_def, name="")

        def copied(key: str) -> list[Tensor | Operation]:
            return [graph.as_graph_element(item.name) for item in session.graph.get_collection(key)]

        variables, assignments, feeds, initialisers = {}, [], {}, copied(v1.GraphKeys.TABLE_INITIALIZERS)
        with tf.name_scope("save"):
            for name, values in state.items():
                handle = graph.get_operation_by_name(name).outputs[0]
                if len(values) == 2:
                    keys, found = values
                    initialisers.append(raw.LookupTableImportV2(table_handle=handle, keys=keys, values=found))
                    continue
                dtype = handle.op.get_attr("dtype")
                fed = v1.placeholder(dtype)
                feeds[fed] = values[0]
                if handle.op.type == "VarHandleOp":
                    assignments.append(raw.AssignVariableOp(resource=handle, value=fed))
                    variables[name] = raw.ReadVariableOp(resource=handle, dtype=dtype)
                else:
                    assignments.append(raw.Assign(ref=handle, value=fed, validate_shape=False))
                    variables[name] = handle
            main_op = tf.group(initialisers)
        copy.run(assignments, feeds)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            copy,
            ["serve"],
            assets_collection=copied(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=main_op,
            saver=v1.train.Saver(variables, allow_empty=True),
        )
        builder.save()
