"""Records what a function computes, optimises the graph, and replays it from C."""
