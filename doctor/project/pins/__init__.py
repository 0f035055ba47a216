"""Sets the requirements in dependency files against the table of published builds."""
