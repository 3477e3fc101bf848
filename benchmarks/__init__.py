"""Speed and memory, measured beside other libraries. `python -m benchmarks --help` lists the options."""
