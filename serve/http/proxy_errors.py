"""Middleware for Ray Serve's proxy that converts its plain-text errors to the API's JSON 503."""

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Set this before starting a cluster that serves no other application.
PROXY_ENVIRONMENT = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.build_middleware"}
# The proxy sends 404 while the application has no route, and 503 if no replica accepts a request.
_DETAILS_BY_STATUS = {
    404: "The server is starting or shutting down.",
    503: "No replica is available.",
}


def build_middleware() -> list[Middleware]:
    """Return the proxy's middleware. Ray Serve calls this in the proxy's process."""
    return [Middleware(ProxyErrorMiddleware)]


class ProxyErrorMiddleware:
    """Replaces the proxy's own 404 and 503 responses. Those of the application are JSON."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        detail: str | None = None

        async def send_unless_proxy_error(message: Message) -> None:
            nonlocal detail
            if message["type"] == "http.response.start" and message["status"] in _DETAILS_BY_STATUS:
                content_type = Headers(raw=list(message["headers"])).get("content-type", "")
                if content_type.startswith("text/plain"):
                    detail = _DETAILS_BY_STATUS[message["status"]]
            if detail is None:
                await send(message)

        await self.app(scope, receive, send_unless_proxy_error)
        if detail is not None:
            await JSONResponse({"detail": detail}, 503)(scope, receive, send)
