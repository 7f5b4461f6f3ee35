"""PodDisruptionBudgets, which preemption respects where it can."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from green_api.objects.others import PodDisruptionBudget
from green_scheduler.core.cache.selector_index import SelectorIndex
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import Selector, label_selector, matches


class _Budget(NamedTuple):
    namespace: str
    selector: Selector
    allowed: int
    already_disrupted: frozenset[str]


class DisruptionBudgets:
    def __init__(self) -> None:
        self._budgets: dict[str, _Budget] = {}
        self._index = SelectorIndex[str]()

    def set(self, key: str, budget: PodDisruptionBudget | None) -> None:
        self._budgets.pop(key, None)
        self._index.discard(key)
        # To kube-scheduler, an empty selector here protects no pod.
        if budget and (selector := label_selector(budget.spec.selector)):
            status = budget.status
            disrupted = frozenset(status.disrupted_pods)
            self._budgets[key] = _Budget(
                budget.metadata.namespace, selector, status.disruptions_allowed, disrupted
            )
            self._index.add(key, selector, (budget.metadata.namespace,))

    def violating(self, pods: Sequence[Pod]) -> list[Pod]:
        """The pods whose eviction would break a budget, if all were evicted in this order.

        A pod whose eviction has failed counts as one of them, so that it is a victim only as a last resort.
        """
        spent = Counter[str]()
        violating = []
        for pod in pods:
            candidates = self._index.candidates(pod.labels, pod.namespace)
            keys = [key for key in candidates if self._protects(self._budgets[key], pod)]
            spent.update(keys)
            if pod.eviction_failed or any(spent[key] > self._budgets[key].allowed for key in keys):
                violating.append(pod)
        return violating

    def _protects(self, budget: _Budget, pod: Pod) -> bool:
        selected = (
            bool(pod.labels) and budget.namespace == pod.namespace and matches(budget.selector, pod.labels)
        )
        return selected and pod.name not in budget.already_disrupted
