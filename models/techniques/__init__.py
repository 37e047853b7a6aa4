"""The `techniques` family, which maps the sentences of a report to ATT&CK techniques."""
