"""AFCL, as its paper has it: the sums, the solve, and the printed recursion."""
