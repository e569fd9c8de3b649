"""From a stored graph to its drawing: index it, choose a scope, fold it, lay it out, draw it."""
