"""Export timm's pretrained classifiers with PyTorch's own exporter.

pip install torch timm onnx onnxscript
python benchmarks/export_timm.py MODELS_FOLDER
"""

import sys
from pathlib import Path

import timm
import torch

MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, hub_name in MODELS.items():
        model = timm.create_model(hub_name, pretrained=True).eval()
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(model, example, folder / f"{name}.onnx")
        with_softmax = torch.nn.Sequential(model, torch.nn.Softmax(dim=1)).eval()
        torch.onnx.export(with_softmax, example, folder / f"{name}_softmax.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
