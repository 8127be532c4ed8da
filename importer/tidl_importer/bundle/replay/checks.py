"""Whether a net can run as an inference config says."""

from pathlib import Path

from tidl_proto import inference
from tidl_proto.errors import InputError
from tidl_proto.inference import InferenceConfig
from tidl_sim.machine import Machine


def check_calibrated(machine: Machine, net_path: Path) -> None:
    for index in machine.uncalibrated():
        raise InputError(
            net_path,
            f"was never calibrated: record {index} has no range",
            "import it again with samples, or set updateNetWithStats = 1",
        )


def check_against_net(config: InferenceConfig, machine: Machine) -> None:
    first = machine.inputs[0]
    channels = None if config.channels == 1 and machine.is_grey() else config.channels
    for key, value, fact in (
        ("inNumChannels", channels, first.channels),
        ("inHeight", config.height, first.height),
        ("inWidth", config.width, first.width),
        ("inElementType", config.element_type, int(first.signed)),
    ):
        if value not in (None, fact):
            raise config.error(key, f"is {value}, and the net's is {fact}", f"set it to {fact}")
    for key in ("netBinFile", "paramsBinFile", "inData", "outData"):
        setting = config.settings.get(key)
        if setting and setting.place.line and not inference.is_portable(setting.text):
            config.notes.append(
                f"{setting.place}: on a board, tidl-api would cut {key} short;"
                " keep to ASCII names there"
            )
