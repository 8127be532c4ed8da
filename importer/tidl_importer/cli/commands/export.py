"""Write the binaries as an ONNX model that gives the same bytes."""

from argparse import ArgumentParser, Namespace

import tidl_importer as tidl
from tidl_importer.present.sections import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a net.bin, or an import's JSON for all of its stages")
    parser.add_argument("--params", metavar="FILE", help="its params.bin, if no JSON names it")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the .onnx file")
    parser.add_argument("--float", action="store_true", help="write the dequantised model instead")


def run(given: Namespace) -> Result:
    return tidl.export_onnx(given.source, given.output, given.params, given.float)
