"""Which session a message concerns."""


def session_id_of(params: object) -> str | None:
    session_id = params.get("sessionId") if isinstance(params, dict) else None
    return session_id if isinstance(session_id, str) else None
