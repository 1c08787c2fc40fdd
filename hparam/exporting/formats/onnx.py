"""One frozen ONNX file, converted from the SavedModel."""

import os
from pathlib import Path
from typing import Any

from hparam.base.errors import listing
from hparam.exporting.card import Bundle
from hparam.exporting.formats import Repeat, Runtime
from hparam.schema.schema import Rows

_OPSET = 17


def write(bundle: Bundle, file: Path) -> None:
    file.write_bytes(converted(bundle, file).SerializeToString())


def converted(bundle: Bundle, file: Path) -> Any:
    """Return the `ModelProto`. Temporary files go beside `file`."""
    import tensorflow as tf
    from onnx.defs import has as is_standard
    from tf2onnx import optimizer, tf_loader, tfonnx

    from hparam.exporting.formats.savedmodel import to_convert

    with to_convert(bundle, file) as source:
        frozen, inputs, outputs, tables, names = tf_loader.from_saved_model(
            source, None, None, return_initialized_tables=True, return_tensors_to_rename=True
        )
        # Restore the case of the inputs' names. No two of them differ only by case.
        original = {x.name.lower(): x.name for x in bundle.card.signature.inputs}
        names |= {tensor: original[names[tensor].lower()] for tensor in inputs}
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
            translated = tfonnx.process_tf_graph(
                graph,
                opset=_OPSET,
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=names,
                initialized_tables=tables,
            )
        model = optimizer.optimize_graph(translated).make_model("hparam")

    if missing := {x.op_type for x in model.graph.node if not is_standard(x.op_type, x.domain)}:
        raise ValueError(f"it has no operation {listing(sorted(missing))}")
    return model


def load(file: Path) -> Runtime:
    model = file.read_bytes()
    session = _session(model, n_threads=0)
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Rows) -> Rows:
        given = {each.name: inputs[each.name] for each in session.get_inputs()}
        return dict(zip(names, session.run(names, given), strict=True))

    def repeater(inputs: Rows) -> Repeat:
        alone = _session(model, n_threads=1)  # Idle threads would spin, and count as CPU time.
        given = {each.name: inputs[each.name] for each in alone.get_inputs()}
        return lambda n_times: [alone.run(names, given) for _ in range(n_times)]

    return Runtime(run, repeater)


def _session(model: bytes, n_threads: int) -> Any:
    """Load a model. With 0 threads, the runtime chooses."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = n_threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
