"""The Caffe front end: BVLC's V1 and V2, NVCaffe, caffe-jacinto and SSD."""

from tidl_importer.frontends.caffe.layers import LAYERS
from tidl_importer.frontends.caffe.loading import load_caffe

__all__ = ["LAYERS", "load_caffe"]
