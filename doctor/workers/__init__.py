"""Programs that run in a child process, so that a hang or a crash cannot stop gpudoctor.

`gpudoctor.system.children.run_worker` starts one. They may run in the user's interpreter, where gpudoctor
is not installed: so they keep to Python 3.8, and import each other relatively.
"""
