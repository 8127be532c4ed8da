"""The demo from a built wheel, away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder


def test_the_wheel_alone_runs_the_demo_and_its_report(folder):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(folder), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
        assert {name.split("/")[0] for name in archive.namelist() if "dist-info" not in name} == {
            "tidl_importer",
            "tidl_proto",
            "tidl_runtime",
            "tidl_sim",
        }
    script = (
        "import sys; sys.path.insert(0, sys.argv[1])\n"
        "from tidl_importer.cli import main\n"
        "assert main.__file__.startswith(sys.argv[1])\n"
        "sys.exit(main.main(['demo', 'demo']) or main.main(['report', 'demo/convert.txt']))"
    )
    subprocess.run([sys.executable, "-c", script, folder / "site"], check=True, capture_output=True)
    assert Path("demo/net.bin").stat().st_size == 483_364
