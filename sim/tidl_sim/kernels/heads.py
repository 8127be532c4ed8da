"""Layers that end a net: SoftMax, ArgMax and DetectionOutput."""

import numpy as np
from numpy.typing import NDArray

from tidl_proto import record_parameters as rp
from tidl_proto.priors import decode_priors
from tidl_runtime.boxes import DETECTION_FLOATS, detect
from tidl_runtime.reductions import softmax_along
from tidl_sim.fixed import Tensor
from tidl_sim.kernels.base import Kernel, LayerResult, StoredLayer
from tidl_sim.ranges import Ranges
from tidl_sim.ssd import Decoder

PROBABILITY_Q = 255 * 255
COUNT_Q = 255


class SoftMaxKernel(Kernel):
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        (x,) = inputs
        logits = x.data.reshape(len(x.q), -1) * (255 / x.q)[:, None]
        data = (255 * softmax_along(logits, axis=1)).astype(np.uint8)
        q = np.full_like(x.q, PROBABILITY_Q)
        return LayerResult([Tensor(data.reshape(-1, *self.output.shape), q)])


class ArgMaxKernel(Kernel):
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        (x,) = inputs
        winners = x.data.argmax(axis=1, keepdims=True).astype(np.uint8)
        return LayerResult([Tensor(winners, np.full_like(x.q, COUNT_Q))])


class Boxes(Tensor):
    """A DetectionOutput's bytes, which hold float32 values and have no use for a Q."""

    def real(self) -> NDArray[np.float32]:
        """Frames x rows x (index, label, score, xmin, ymin, xmax, ymax).

        A frame's boxes end at the first negative index or, if there is none, with the rows.
        """
        values = np.frombuffer(self.data.tobytes(), "<f4").astype(np.float32)
        return values.reshape(len(self.data), -1, DETECTION_FLOATS)


class DetectionOutputKernel(Kernel):
    def __init__(self, layer: StoredLayer) -> None:
        super().__init__(layer)
        p = layer.record.parameters_as(rp.DetectionParameters)
        self.decoder = Decoder(
            tuple(decode_priors(layer.params.priors)),
            p.classes,
            p.background,
            p.code_type,
            p.confidence_threshold,
            p.nms_threshold,
            p.eta,
            p.top_k,
            p.keep_top_k,
            bool(p.variance_encoded),
        )
        if 4 * self.decoder.prior_count != layer.record.inputs[0].size:
            raise ValueError("the prior boxes do not match its inputs")

    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        offsets, logits = inputs
        rows = detect(offsets.real(), logits.real(), planar=True, **self.decoder.attributes)
        data = rows.astype("<f4").view(np.int8).reshape(-1, *self.output.shape)
        return LayerResult([Boxes(data, np.full_like(logits.q, COUNT_Q))])
