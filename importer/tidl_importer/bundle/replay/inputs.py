"""The frames that a net's own inputs get."""

from collections.abc import Iterator
from itertools import chain, islice, repeat

import numpy as np

from tidl_importer.bundle.inference import matching_preset
from tidl_importer.bundle.load import contract_of
from tidl_importer.compiler.contract.geometry import covering
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.listing import Entry
from tidl_importer.samples.presets import PRESETS
from tidl_importer.samples.reading import Reader
from tidl_proto.inference import InferenceConfig
from tidl_proto.manifest import Manifest
from tidl_runtime.pictures import Geometry
from tidl_sim.fixed import Array
from tidl_sim.machine import Machine


def frame_batches(reader: Reader, entries: list[Entry], machine: Machine) -> Iterator[list[Array]]:
    """`numFrames` frames, starting again at the end of the data as tidl-api's examples do."""
    rounds = repeat(entries) if reader.limit else [entries]
    frames = islice(chain.from_iterable(map(reader.frames, rounds)), reader.limit)
    for batch in reader.batches(frames, machine.long_batch_size):
        yield [
            np.concatenate([x, np.zeros_like(x)], axis=1) if x.shape[1] < tensor.channels else x
            for x, tensor in zip(batch.data, machine.inputs, strict=True)
        ]


def input_contracts(
    config: InferenceConfig, machine: Machine, manifest: Manifest | None, raw: bool
) -> list[Contract]:
    if manifest and not raw:
        imported = [
            contract_of(info, config.net, tensor)
            for info, tensor in zip(manifest.inputs, machine.inputs, strict=True)
        ]
        if config.preset in (None, matching_preset(imported[0])):
            return imported
    preset, contracts = PRESETS[config.preset or 0], []
    for tensor in machine.inputs:
        shape = (1 if machine.is_grey() else tensor.channels, tensor.height, tensor.width)
        contract = Contract(f"input {tensor.data_id}", shape, bool(tensor.signed), tensor.q)
        if not raw:
            subtracts = bool(preset.mean) and (tensor.signed or not preset.scale)
            if subtracts != tensor.signed or (subtracts and len(preset.mean) not in (1, shape[0])):
                raise config.error(
                    "preProcType",
                    f"does not suit this net's {'signed' if tensor.signed else 'unsigned'} input",
                    "1, 2 and 5 subtract a mean, for signed inputs; 0, 3 and 4 do not",
                )
            geometry = covering(preset.geometry or Geometry(), shape, config, "preProcType")
            mean = np.reshape(preset.mean if tensor.signed else 0.0, (-1, 1, 1))
            contract = Contract(
                contract.name,
                shape,
                contract.signed,
                tensor.q,
                preset.order or "RGB",
                geometry,
                mean,
            )
        contracts.append(contract)
    return contracts
