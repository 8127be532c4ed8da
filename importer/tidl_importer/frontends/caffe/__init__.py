"""The Caffe front end: BVLC's V1 and V2, NVCaffe, caffe-jacinto and SSD."""
