"""Facts: what probes read and checks judge. A module per subject.

Facts about the machine are stored in snapshots, which every later release must open. So a field
is never renamed or given a new meaning, and a new field has a default. A check that reads a field
which its snapshot lacks is skipped. A value that a later release may add to is a `str`, not a `Literal`.
Checks decide on codes, never on a field that holds a sentence.
"""
