"""What is made for others from a saved agent: a model card, a dataset, an ONNX graph."""
