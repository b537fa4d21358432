import asyncio
import inspect


def pytest_pyfunc_call(pyfuncitem):
    """The standard suite's async tests, without a plugin that every other test would load."""
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test):
        asyncio.run(test(**{n: pyfuncitem.funcargs[n] for n in inspect.signature(test).parameters}))
        return True
