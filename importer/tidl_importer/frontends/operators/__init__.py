"""What the ONNX, TensorFlow and TFLite front ends share."""
