"""From a stored graph to its drawing: choose a scope, fold it, lay it out, draw it."""
