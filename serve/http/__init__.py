"""The HTTP API: routes, request schemas, access control and the inference queue."""
