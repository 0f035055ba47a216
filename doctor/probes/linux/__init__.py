"""Probes that read what only Linux has: /proc, /sys, cgroups and glibc's loader."""
