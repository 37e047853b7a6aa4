"""Ray sessions, resource allocation and local servers."""
