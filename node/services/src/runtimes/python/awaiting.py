"""Runs a cell that awaits. Only such a cell gets an event loop, so that another can call asyncio.run()."""

from __future__ import annotations

import asyncio
from types import CodeType

from .cell import CO_COROUTINE, Session


def evaluate(session: Session, parts: list[CodeType]) -> object:
    """Runs the parts in turn, and returns the value of the last."""
    if session.loop is None or session.loop.is_closed():
        session.loop = asyncio.new_event_loop()
    loop, value = session.loop, None
    asyncio.set_event_loop(loop)
    for code in parts:
        value = eval(code, vars(session.main))
        if code.co_flags & CO_COROUTINE:
            task = loop.create_task(value)
            try:
                value = loop.run_until_complete(task)
            finally:
                # After an interrupt it would otherwise go on in the next cell that awaits.
                if task.cancel():
                    loop.run_until_complete(asyncio.wait([task]))
    return value
