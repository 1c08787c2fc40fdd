"""Compiles a model's ONNX graph, for one row, to C.

Every shape is then known. So an operation that only moves numbers becomes a strided view, one that
works element by element joins the loop that reads its result, and the rest are loops of their own.
"""
