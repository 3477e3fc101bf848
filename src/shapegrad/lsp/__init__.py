"""`shapegrad lsp`: the checker as a language server. It is a program, and nothing imports it."""
