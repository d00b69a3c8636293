"""The HTTP API, on a Unix socket that only the node's owner can open. See docs/reference.md."""

from node.api.server import serve_api

__all__ = ["serve_api"]
