"""Fill the docs' generated tables from the data that the code itself uses.

python docs/tables.py
"""

import re
from pathlib import Path

from tidl_importer.config.keys import ImportConfig
from tidl_importer.device import limits
from tidl_importer.frontends import onnx, tensorflow, tflite
from tidl_importer.frontends.caffe import layers as caffe
from tidl_importer.passes.schedule import PHASES
from tidl_proto.inference import InferenceConfig
from tidl_sim.assumptions import ASSUMPTIONS

BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def keys(found):
    return table(
        ["Key", "Default", "Meaning"], ([f"`{k.name}`", k.default, k.meaning] for k in found)
    )


def rewrites():
    rules = dict.fromkeys(r for phase in PHASES for r in phase.rules if r.summary)
    return "".join(
        f"- {rule.summary}{'' if rule.exact else ' **(not exact)**'}\n" for rule in rules
    )


def blocks():
    formats = {
        "Caffe": caffe.LAYERS,
        "ONNX": onnx.OPERATORS,
        "TensorFlow": tensorflow.OPERATORS,
        "TFLite": tflite.OPERATORS,
    }
    rules = [*((limit.rule, limit.source) for limit in limits.LAYER_LIMITS), *limits.NET_LIMITS]
    return {
        "import_keys": keys(ImportConfig.declared()),
        "inference_keys": keys(key for key in InferenceConfig.declared() if key.meaning),
        "layers": table(
            ["Format", "Read"], ([name, ", ".join(known)] for name, known in formats.items())
        ),
        "limits": table(["Rule", "Source"], rules),
        "rewrites": rewrites(),
        "assumptions": table(
            ["Where a net has", "We assume that"], ([a.subject, a.rule] for a in ASSUMPTIONS)
        ),
    }


def filled(page):
    content = blocks()
    return BLOCK.sub(lambda match: match[1] + content[match[2]] + match[3], page.read_text("utf-8"))


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        path.write_text(filled(path), "utf-8")
