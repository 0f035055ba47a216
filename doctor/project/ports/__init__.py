"""Finds the uses of what a library has removed, and works out the edits that port them."""
