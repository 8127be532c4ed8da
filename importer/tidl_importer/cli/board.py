"""The options that say which board to plan for."""

from argparse import ArgumentParser, Namespace

from tidl_importer.device.plan import BEAGLEBONE_AI, Board


def add_board(parser: ArgumentParser) -> None:
    options = parser.add_argument_group("the board to plan for, by default a BeagleBone AI")
    for name, metavar, default, meaning in (
        ("--eves", "N", BEAGLEBONE_AI.eves, "EVE cores to use"),
        ("--dsps", "N", BEAGLEBONE_AI.dsps, "DSP cores to use"),
        ("--memory", "MIB", BEAGLEBONE_AI.memory_mib, "contiguous memory (CMEM)"),
    ):
        text = f"{meaning}; default {default}"
        options.add_argument(name, type=int, default=default, metavar=metavar, help=text)


def board_of(given: Namespace) -> Board:
    return Board(given.eves, given.dsps, given.memory)
