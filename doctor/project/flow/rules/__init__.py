"""The rules of the flow analysis: one module for each kind of problem."""
