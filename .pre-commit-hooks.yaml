- id: shapegrad
  name: shapegrad check
  description: Check tensor shapes without running the code
  entry: shapegrad check
  language: python
  types: [python]
  # One process reads each imported module once.
  require_serial: true
