"""Shapes and costs. Shapes are outermost first, with no batch: (w), (h, w), (c, h, w) or (c, d, h, w)."""
