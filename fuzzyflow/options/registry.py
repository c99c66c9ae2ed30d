"""The options classes of all stages, data sources, splits and tests, by name in the language."""

from collections.abc import Iterator
from dataclasses import fields
from types import ModuleType

from fuzzyflow.options import baselines, evaluation, genetic, partitions, rules, sources
from fuzzyflow.options.base import Chain, Options, Stage


def _collect_named_subclasses[OptionsT: Options](
    base_class: type[OptionsT], *modules: ModuleType
) -> dict[str, type[OptionsT]]:
    """Return the subclasses of `base_class` in `modules` that set `name`, in definition order."""
    return {
        member.name: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, base_class) and "name" in vars(member)
    }


STAGES = _collect_named_subclasses(Stage, partitions, genetic, rules, baselines)
SOURCES = _collect_named_subclasses(sources.SourceOptions, sources)
SPLITS = _collect_named_subclasses(evaluation.SplitOptions, evaluation)
TESTS = _collect_named_subclasses(evaluation.StatisticalTestOptions, evaluation)


def walk_stages(chain: Chain) -> Iterator[Stage]:
    """Yield the stages of `chain` and, recursively, those of the chains in their options."""
    for stage in chain.stages:
        yield stage
        for option in fields(stage):
            value = getattr(stage, option.name)
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Chain):
                    yield from walk_stages(item)
