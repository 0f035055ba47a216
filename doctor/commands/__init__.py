"""Each command's flow, and the type of its result. Nothing here prints."""
