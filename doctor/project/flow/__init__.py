"""Follows a project's Python and C++ from call to call, without running any of it.

Both languages are lowered to one small tree (`syntax`). The `interpreter` walks it with abstract
values, taking both sides of every branch that it cannot decide, and each loop once. `rules` watch the
calls to external code, thread by thread, and report what they see as sites.
"""
