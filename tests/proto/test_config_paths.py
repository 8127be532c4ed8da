"""A path in a config is all of its value, or the line is refused."""

from pathlib import Path

import pytest

from tidl_importer import InputError
from tidl_importer.config.keys import ImportConfig


def path_of(value, key="outputNetFile"):
    Path("convert.txt").write_text(f"{key} = {value}\n")
    return ImportConfig.read(Path("convert.txt")).values[key]


@pytest.mark.parametrize(
    "value",
    [
        "n.bin // the net",
        "n.bin// the net",
        "n.bin//net",
        "n // see a.txt",
        "n.bin ; the net",
        "n.bin;",
        "n.bin /* the net */",
        "n.bin/*net*/",
        "n.bin -- the net",
        "n.bin the net",
        "n the net",
        "n.bin see docs/a.md",
        "n.bin outputParamsFile = p.bin",
        "= n.bin",
        '"n.bin" // the "net"',
        '"n.bin" the net',
        '"n.bin // the net',
        "'n.bin';",
    ],
)
def test_more_than_a_path_is_refused(value):
    Path("n.bin ").mkdir()
    with pytest.raises(InputError, match=r"convert\.txt:1: outputNetFile is .* more than a path"):
        path_of(value)


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("my nets/first try.bin # the net", "my nets/first try.bin"),
        ("v1.2 final/net 0.25 (copy).bin", "v1.2 final/net 0.25 (copy).bin"),
        ("old.nets; kept/n.bin", "old.nets; kept/n.bin"),
        ('"n.bin; new"', "n.bin; new"),
        ("'n#1.bin' # the net's", "n#1.bin"),
        ("bob's net.bin", "bob's net.bin"),
        (r'"..\\out\n.bin', "../out/n.bin"),
        ("out//n.bin", "out/n.bin"),
    ],
)
def test_odd_paths_are_kept_whole(value, path):
    Path("old.nets; kept").mkdir()
    assert path_of(value) == Path(path)


@pytest.mark.parametrize("value", ["my data/*/*.png", "set.a/*.png", "a.y copy", "day one"])
def test_inputs_may_be_patterns_or_have_any_name(value):
    Path("a.y copy").touch()
    assert path_of(value, "sampleInData") == Path(value)
