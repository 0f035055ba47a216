"""Chooses what to install: a resolver, and a judgement of the wheels that it resolves."""
