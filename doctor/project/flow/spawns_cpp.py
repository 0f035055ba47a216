"""The calls that start a thread in C++."""

import re

from gpudoctor.project.flow.spawns import Spawns, call_from_args, call_with_unknowns
from gpudoctor.project.flow.values import External, Instance, Invocation, Value, is_callable, of_type, path_of

_THREAD = re.compile(r"(?:std\.|boost\.)?(?:j?thread|async)|QtConcurrent\.run|.*\.create_thread")
_TAKE_FUNCTION_THIRD = {"pthread_create", "CreateThread", "_beginthreadex"}
_POOL = re.compile(r"pool|executor|task_group", re.IGNORECASE)
_SUBMIT = re.compile(
    r"enqueue|submit|post|commit|schedule|push|run|(?:add|detach)_?(?:task|job|work)", re.IGNORECASE
)


def _is_work(value: Value) -> bool:
    is_net_method = path_of(value).rpartition(".")[2].startswith("Forward")
    return is_callable(value) or is_net_method or bool(of_type(Instance, value))


class CppSpawns(Spawns):
    def called(self, call: Invocation, result: Value) -> Value | None:
        if call.path in _TAKE_FUNCTION_THIRD and len(call.arguments) > 3:
            work = call_from_args(call, 2)
            work.arguments = work.arguments[:1]
            self.run(self.new("thread", call), work)
        elif _THREAD.fullmatch(call.path) and call.arguments:
            position = next((i for i, each in enumerate(call.arguments[:2]) if _is_work(each)), None)
            if position is not None and not path_of(call.arguments[0]).endswith("deferred"):
                self.run(self.new("thread", call), call_from_args(call, position))
        else:
            self.submits_to_pool(call.receiver or call.argument(0), call.name, call)
        return super().called(call, result)

    def submits_to_pool(self, pool: Value | None, method: str, call: Invocation) -> bool:
        """A pool is known by its name. Its tasks run after whatever its threads and initializers did."""
        if not isinstance(pool, External | Instance) or not _SUBMIT.match(method):
            return False
        position = next((i for i, each in enumerate(call.arguments[:2]) if is_callable(each)), None)
        if position is None or not _POOL.search(pool.of.name if isinstance(pool, Instance) else pool.path):
            return False
        thread = self.new("thread", call, many=True)
        thread.marks.update(self.owned.get(pool, {}))
        for initializer in filter(is_callable, pool.made_by.arguments if pool.made_by else ()):
            self.run(thread, call_with_unknowns(initializer, call))
        self.run(thread, call_from_args(call, position))
        return True
