"""Ways in which an application feeds the net wrongly, recognised from a dump of its input."""

from collections.abc import Iterable

import numpy as np

from tidl_importer.diagnose.findings import Fault, Finding
from tidl_importer.samples import texture
from tidl_importer.samples.contract import Contract
from tidl_sim.fixed import Array

# A wrong feed is recognised when it explains the dump this many times better than a right one.
_CLEARLY = 4


def diagnose_input(dump: Array, contract: Contract, frames: Iterable[Array]) -> Finding | None:
    """`dump` is channels x height x width bytes; `frames` are pixels that it may have come from."""
    dump = dump[: contract.shape[0]]
    right, wrong = np.inf, (np.inf, Fault.SIGN)
    usual: set[Fault] = set()
    for pixels in frames:
        usual |= _from_texture(contract.to_bytes(pixels))
        right = min(right, _distance(dump, contract.to_bytes(pixels)))
        if not right:
            return None
        for fault, fed in _wrong_feeds(dump, pixels, contract):
            wrong = min(wrong, (_distance(dump, fed), fault))
    if not np.ptp(dump):
        return _finding(Fault.BLANK, contract)
    if _CLEARLY * wrong[0] < right:
        return _finding(wrong[1], contract)
    # With no frame to compare, the texture counts only if no sample shares it.
    guesses = sorted(_from_texture(dump) - usual) if right > 1 else []
    return _finding(guesses[0], contract) if guesses else None


def _wrong_feeds(dump: Array, pixels: Array, contract: Contract) -> Iterable[tuple[Fault, Array]]:
    right = contract.to_bytes(pixels)
    yield Fault.SIGN, right.view(np.uint8) ^ 0x80
    if len(right) > 1:
        swapped = contract.to_bytes(pixels[::-1])
        yield from ((Fault.COLOURS, fed) for fed in (swapped, right[::-1]))
        yield from (
            (Fault.INTERLEAVED, x.transpose(1, 2, 0).reshape(x.shape)) for x in (right, swapped)
        )
    if contract.signed and not (contract.subtracted == 128).all():
        yield from (
            (Fault.MEAN, pixels.clip(0, highest).astype(np.uint8)) for highest in (255, 127)
        )
    # A gain or an offset is fitted; it is a fault only if it is far from none.
    own, truth = dump.astype(np.float32), right.astype(np.float32)
    gain = float(own.std() / max(truth.std(), 1e-9))
    shift = (own - truth).mean(axis=(1, 2), keepdims=True)
    if not 0.8 < gain < 1.25:
        yield Fault.SCALE, np.rint(own.mean() + gain * (truth - truth.mean())).astype(np.int32)
    if np.abs(shift).max() > texture.TINY_RANGE:
        yield Fault.MEAN, np.rint(truth + shift).astype(np.int32)
    if not contract.signed and contract.mean.any():
        yield Fault.MEAN, np.rint(pixels - contract.mean).clip(-128, 127).astype(np.int8)


def _distance(dump: Array, fed: Array) -> float:
    fed = fed.view(dump.dtype) if fed.itemsize == 1 else fed
    return float(np.abs(np.subtract(dump, fed, dtype=np.int32)).mean())


def _from_texture(data: Array) -> set[Fault]:
    signs = {
        Fault.SCALE: texture.has_tiny_range(data),
        Fault.INTERLEAVED: texture.looks_interleaved(data),
        # Sharp black and white wraps as a wrong sign does.
        Fault.SIGN: texture.looks_wrongly_signed(data) and not texture.has_black_background(data),
    }
    return {fault for fault, shown in signs.items() if shown}


def _finding(fault: Fault, contract: Contract) -> Finding:
    kind, other = ("signed", "unsigned") if contract.signed else ("unsigned", "signed")
    feed = contract.describe_feed()
    cause, remedy = {
        Fault.SIGN: (
            f"the input is {kind} here, but these bytes were fed or read as {other}, so 200 and"
            " -56 have changed places",
            f"feed {feed}; binaries from another tool need inElementType = {int(contract.signed)}",
        ),
        Fault.COLOURS: (
            "the first and last colour planes have changed places",
            f"feed the planes as {', '.join(contract.order)}, or"
            " import with the other inDataFormat",
        ),
        Fault.INTERLEAVED: (
            "the pixels were fed with their colours interleaved, and the net takes whole planes",
            "split the picture into planes first, as cv::split does",
        ),
        Fault.SCALE: (
            "the pixels were scaled before they were fed, or lack a scale that the samples had",
            f"the net applies any scale itself; feed {feed}",
        ),
        Fault.MEAN: ("the mean was not subtracted as the net expects", f"feed {feed}"),
        Fault.BLANK: (
            "every value of the input is the same, so the net ran on no picture at all",
            "check that the frame is read; TI's importer silently calibrates on zeros if it cannot",
        ),
    }[fault]
    return Finding(fault, cause, remedy)
