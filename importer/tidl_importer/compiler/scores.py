"""Classifiers with no softmax, whose last layer the host should compute."""

import numpy as np

from tidl_importer.compiler.job import Job
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph
from tidl_importer.samples.store import FrameStore

# A step of this changes a probability by a third. Finer logits lose little to their byte.
_COARSE_STEP = 0.3
# With fewer steps than this between the usual best two, about 4% of the frames would tie.
_LEAST_LEAD = 4
# The first few frames show the step. Only if that is coarse are the rest needed, for the lead.
_FRAMES = (2, 32)


def score_layers(graph: Graph) -> frozenset[str]:
    """The layers with weights whose output is a vector of scores."""
    return frozenset(
        node.sources[0].layer
        for node in graph.output_nodes
        if isinstance(node.op, ops.Conv | ops.Dense) and node.size == node.channels > 1
    )


def scores_outgrow_a_byte(job: Job, samples: FrameStore) -> bool:
    """Whether a byte that holds all the logits at their true scale would often tie the best two.

    Before a softmax the byte is spent on the best few. Without one, all must be right.
    """
    if not job.may_buy_a_tail or job.task.info.kind != "classify":
        return False
    (output, *others), graph = job.graph.outputs, job.graph
    if others or isinstance(output.node.op, ops.Softmax | ops.ArgMax) or output.node.size < 2:
        return False
    for count in _FRAMES:
        batches = (samples.batch([frame]) for frame in samples.spread(count))
        logits = np.array([graph.run(*batch.exact(job.contracts))[0].ravel() for batch in batches])
        if (step := np.abs(logits).max() / 127) < _COARSE_STEP:
            return False
    second, first = np.sort(logits, axis=1)[:, -2:].T
    return bool(np.median(first - second) < _LEAST_LEAD * step)
