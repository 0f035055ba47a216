"""The verified benchmark. `runner` and `baseline` run in the CLI process, the rest in a worker."""
