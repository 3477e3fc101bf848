"""Shape rules: `rule(sizes, *inputs, **arguments)` gives the `Spec` of each result, for integers and symbols alike."""
