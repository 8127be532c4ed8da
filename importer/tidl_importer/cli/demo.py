"""tidl demo"""

import shlex
from argparse import Namespace
from contextlib import chdir

from tidl_importer.api.demo import write_demo
from tidl_importer.cli import import_
from tidl_importer.cli.terminal import section


def run(options: Namespace) -> bool:
    config = write_demo(options.folder)
    with chdir(config.parent):  # so that a model of the same name here cannot be taken instead
        ok = import_.run(Namespace(config=config.name, set=options.set, json=options.json))
    if not options.json:
        steps = [
            f"cd {shlex.quote(options.folder)}",
            "tidl viewer net.bin",
            "tidl simulate net.infer.txt",
            "tidl evaluate convert.txt test_digits.y --labels test_labels.y",
            "tidl report convert.txt",
        ]
        section("Next", steps)
    return ok
