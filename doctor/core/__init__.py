"""What every other layer shares: errors, units, files, findings, settings, the decorators and the report."""
