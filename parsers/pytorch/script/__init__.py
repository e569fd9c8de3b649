"""TorchScript archives of both generations, and the graph that their code describes."""
