"""Export popular architectures with random weights, for `models.py --exports`.

pip install torch torchvision timm onnx onnxscript
python benchmarks/export_popular.py FOLDER [NAME ...]
"""

import sys
from pathlib import Path

import timm
import torch
import torchvision

TORCHVISION = [
    "shufflenet_v2_x1_0", "mobilenet_v3_small", "mobilenet_v3_large", "mnasnet1_0",
    "squeezenet1_1", "efficientnet_b0", "regnet_x_400mf", "regnet_y_400mf", "resnext50_32x4d",
    "googlenet", "inception_v3", "densenet121", "lraspp_mobilenet_v3_large",
]  # fmt: skip
TIMM = [
    "mobilenetv4_conv_small", "efficientnet_lite0", "resnet18d", "resnet50", "repvgg_a0",
    "mobileone_s0", "ghostnet_100", "lcnet_100", "hgnetv2_b0", "convnext_atto", "mobilevit_xxs",
]  # fmt: skip
SIDES = {"inception_v3": 299, "mobilevit_xxs": 256, "lraspp_mobilenet_v3_large": 520}
NO_EXTRA_HEADS = {"aux_logits": False, "init_weights": False}
OPTIONS = {
    "googlenet": NO_EXTRA_HEADS,
    "inception_v3": NO_EXTRA_HEADS,
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
}


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        create = timm.create_model if name in TIMM else torchvision.models.get_model
        model, side = create(name, **OPTIONS.get(name, {})).eval(), SIDES.get(name, 224)
        example = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(model, example, folder / f"{name}.onnx", dynamo=False, opset_version=17)
        if name.startswith("lraspp"):
            torch.onnx.export(model, (torch.zeros(1, 3, 512, 512),), folder / f"{name}_dynamo.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or TORCHVISION + TIMM)
