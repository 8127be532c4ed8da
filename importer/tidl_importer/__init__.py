"""Import trained networks into TIDL 1.x binaries, and check them. See docs/python.md."""

from typing import TYPE_CHECKING

from tidl_importer.lazy import loader

if TYPE_CHECKING:
    from tidl_importer.api.checking import check_model
    from tidl_importer.api.comparing import compare
    from tidl_importer.api.demo import write_demo
    from tidl_importer.api.deploying import deploy
    from tidl_importer.api.evaluating import evaluate
    from tidl_importer.api.exporting import export_onnx
    from tidl_importer.api.importing import import_model
    from tidl_importer.api.loading import load_model
    from tidl_importer.api.probing import judge_probes, write_probes
    from tidl_importer.api.reporting import write_report
    from tidl_importer.api.running import run_model
    from tidl_importer.api.simulating import simulate
    from tidl_importer.api.viewing import view_net
    from tidl_importer.compiler.refusal import UnsupportedModelError
    from tidl_importer.device.plan import Board
    from tidl_proto.errors import InputError
    from tidl_sim.machine import Machine
    from tidl_sim.ranges import History

__all__ = [
    "Board", "History", "InputError", "Machine", "UnsupportedModelError", "check_model", "compare",
    "deploy", "evaluate", "export_onnx", "import_model", "judge_probes", "load_model", "run_model",
    "simulate", "view_net", "write_demo", "write_probes", "write_report",
]  # fmt: skip

_HOMES = {
    "Board": "tidl_importer.device.plan",
    "History": "tidl_sim.ranges",
    "InputError": "tidl_proto.errors",
    "Machine": "tidl_sim.machine",
    "UnsupportedModelError": "tidl_importer.compiler.refusal",
    "check_model": "tidl_importer.api.checking",
    "compare": "tidl_importer.api.comparing",
    "deploy": "tidl_importer.api.deploying",
    "evaluate": "tidl_importer.api.evaluating",
    "export_onnx": "tidl_importer.api.exporting",
    "import_model": "tidl_importer.api.importing",
    "judge_probes": "tidl_importer.api.probing",
    "load_model": "tidl_importer.api.loading",
    "run_model": "tidl_importer.api.running",
    "simulate": "tidl_importer.api.simulating",
    "view_net": "tidl_importer.api.viewing",
    "write_demo": "tidl_importer.api.demo",
    "write_probes": "tidl_importer.api.probing",
    "write_report": "tidl_importer.api.reporting",
}


__getattr__ = loader(_HOMES)
