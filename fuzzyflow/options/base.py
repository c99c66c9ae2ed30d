"""Base classes and helpers for declaring stages and their options.

An option's annotation is its type in the language: `int`, `float`, `bool`, `str` (a quoted string),
`Literal[...]` (a bare word), `tuple[T, ...]` (a list), `dict[str, T]` (a map by column), `Chain`,
or a union of these. `None` in a union is the value of an omitted option. The checker inspects these
annotations at run time, so they must not use `type` aliases.
"""

from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar, Literal, NamedTuple

from fuzzyflow.errors import FuzzyflowError

Task = Literal["classification", "regression"]
type ValueKind = Literal["table", "intervals", "variables", "model", "baseline"]
type FileFormat = Literal["CSV", "workbook", "ARFF", "Parquet"]

ORDER_HELP = 'add `order="<column>"` to `load`, naming a column of numbers or ISO dates'


class TaskRequirement(NamedTuple):
    """The only task that a stage, an option or a test supports, and the error for the other."""

    task: Task
    help: str | None = None
    message_template: str = "requires a classification target, but `{}` is numeric"

    def check_task(self, subject: str, task: Task, target_name: str) -> None:
        """Raise an error that names `subject` and `target_name` if `task` is not supported."""
        if task != self.task:
            message = f"`{subject}` {self.message_template.format(target_name)}"
            raise FuzzyflowError(message, self.help)


REQUIRES_CLASSIFICATION = TaskRequirement("classification")


@dataclass(frozen=True)
class Precondition:
    """What must hold for an option to have an effect. Combine preconditions with `&` and `|`."""

    description: str  # completes "it applies only with ..."
    is_met: Callable[[Any, tuple[Stage, ...]], bool]  # takes the options and the preceding stages

    def __and__(self, other: Precondition) -> Precondition:
        return Precondition(
            f"{self.description} and {other.description}",
            lambda *arguments: self.is_met(*arguments) and other.is_met(*arguments),
        )

    def __or__(self, other: Precondition) -> Precondition:
        return Precondition(
            f"{self.description} or {other.description}",
            lambda *arguments: self.is_met(*arguments) or other.is_met(*arguments),
        )


def require_value(option_name: str, value: str) -> Precondition:
    """Return the precondition that the option `option_name` of the same call equals `value`."""
    return Precondition(
        f"`{option_name}={value}`", lambda options, _: getattr(options, option_name) == value
    )


def require_nonzero(option_name: str) -> Precondition:
    """Return the precondition that the option `option_name` of the same call is above 0."""
    return Precondition(
        f"`{option_name}` above 0", lambda options, _: bool(getattr(options, option_name))
    )


@dataclass(frozen=True)
class Options:
    """The arguments of anything that the language calls: a stage, data source, split or test."""

    name: ClassVar[str]
    task_requirement: ClassVar[TaskRequirement | None] = None

    def find_option_errors(self) -> Iterator[tuple[str, str]]:
        """Yield (option name, message) for each error that type and range checks do not detect."""
        return iter(())


@dataclass(frozen=True)
class Stage(Options):
    """The options of one step of a pipeline.

    `entry_point` names the stage's function as `module:function`. The function receives the
    options, the training table, a `StageContext` and, unless the stage starts the chain, the
    output of the previous stage. It returns its output and a `Trace` or None.
    """

    input_kinds: ClassVar[tuple[ValueKind, ...]]
    output_kind: ClassVar[ValueKind]
    entry_point: ClassVar[str]
    requires_order: ClassVar[bool] = False  # whether the table must have `order=`

    @property
    def is_linear(self) -> bool:
        """Whether the stage produces linear consequents."""
        return False

    @property
    def is_monotone(self) -> bool:
        """Whether the stage sets monotonic constraints, which also apply to later stages."""
        return False

    def resolve_output_kind(self) -> ValueKind:
        """Return the kind of the output, which for some stages depends on their options."""
        return self.output_kind

    def bind_upstream_stages(self, upstream_stages: tuple[Stage, ...]) -> Stage:
        """Return this stage with any fields that derive from the preceding stages filled in."""
        return self

    def find_chain_errors(self, upstream_stages: tuple[Stage, ...]) -> Iterator[tuple[str, str]]:
        """Yield (message, help) for each incompatibility with the preceding stages."""
        return iter(())


@dataclass(frozen=True)
class Chain:
    """Stages in execution order, with presets and named pipelines expanded."""

    stages: tuple[Stage, ...]


def declare_option(
    default: Any = MISSING,
    *,
    help: str,
    low: float | None = None,
    high: float | None = None,
    percent: bool = False,
    positional: bool = False,
    compare: bool = True,
    by: Literal["column", "class"] = "column",
    requires: TaskRequirement | None = None,
    applies: Precondition | None = None,
    column_kind: Literal["numeric", "categorical"] | None = None,
    file_formats: tuple[FileFormat, ...] = (),
    size_unit: Literal["rules", "conditions"] | None = None,
    affects_seed: bool | Callable[[Any], bool] = True,
) -> Any:
    """Return a dataclass field that users can set in the language.

    Parameters
    ----------
    default : optional
        The default value. Without one, the option is required.
    help : str
        The description in the stage reference.
    low, high : float, optional
        Inclusive bounds on every number in the value.
    percent : bool
        Whether the value is a fraction that is displayed as a percentage, such as `25%`.
    positional : bool
        Whether the option's name may be omitted in a call.
    compare : bool
        False if the option cannot affect results, which excludes it from seeds and cache keys.
    by : {"column", "class"}
        What the value's map keys or strings refer to.
    requires : TaskRequirement, optional
        The task that a non-default value requires.
    applies : Precondition, optional
        When the option has an effect. The checker rejects it if that holds for no swept value.
    column_kind : {"numeric", "categorical"}, optional
        The only kind of column that the keys of a map may name.
    file_formats : tuple of str, optional
        The only file formats for which an option of a data source has an effect.
    size_unit : {"rules", "conditions"}, optional
        What the option limits in the whole model, locked rules included.
    affects_seed : bool or callable
        False if the option cannot change a search, or a function that decides it for a value.
    """
    metadata = {
        "help": help,
        "low": low,
        "high": high,
        "percent": percent,
        "positional": positional,
        "by": by,
        "requires": requires,
        "applies": applies,
        "column_kind": column_kind,
        "file_formats": file_formats,
        "size_unit": size_unit,
        "affects_seed": affects_seed,
    }
    return field(default=default, compare=compare, metadata=metadata)


def override_default(base_class: type[Options], option_name: str, default: Any) -> Any:
    """Return a field that redeclares an option of `base_class` with a different `default`."""
    return declare_option(default, **get_declared_options(base_class)[option_name].metadata)


def get_declared_options(options_class: type[Options]) -> dict[str, Field[Any]]:
    """Return the fields that users can set, by name, with the inherited ones last."""
    class_annotations = get_annotations(options_class, format=Format.FORWARDREF)
    options = sorted(fields(options_class), key=lambda option: option.name not in class_annotations)
    return {option.name: option for option in options if option.metadata}


def get_column_option(options: Options, option_name: str, column_name: str) -> Any:
    """Return the value of an option for one column.

    If the value is a map, use the exact key, else a case-insensitive match, else the default.
    """
    value = getattr(options, option_name)
    if not isinstance(value, dict):
        return value
    matches = (item for key, item in value.items() if key.lower() == column_name.lower())
    return value.get(column_name, next(matches, getattr(type(options), option_name)))


def make_identity_key(value: object, for_seed: bool = False) -> str:
    """Return canonical text for a chain, an `Options` instance or an option value.

    Seeds and cache keys derive from it. It omits options at their defaults, so adding an option
    changes no result. With `for_seed`, it also omits whatever cannot change a search.
    """
    make_key = partial(make_identity_key, for_seed=for_seed)
    if isinstance(value, Chain):
        return " -> ".join(map(make_key, value.stages))
    if isinstance(value, Options):
        non_default_values = {
            option.name: getattr(value, option.name)
            for option in fields(value)
            if option.compare
            and getattr(value, option.name) != option.default
            and not (for_seed and _is_seed_neutral(option, getattr(value, option.name)))
        }
        return value.name + make_key(non_default_values)
    if isinstance(value, dict):
        entries = sorted(f"{key!a}={make_key(item)}" for key, item in value.items())
        return f"({', '.join(entries)})"
    if isinstance(value, tuple):
        return f"[{', '.join(map(make_key, value))}]"
    return ascii(value)


def _is_seed_neutral(option: Field[Any], value: object) -> bool:
    """Return whether `value` is left out of seeds, as is every field that users cannot set."""
    affects_seed = option.metadata.get("affects_seed", False)
    return not (affects_seed(value) if callable(affects_seed) else affects_seed)


def find_unmet_preconditions(
    options: Options, upstream_stages: tuple[Stage, ...] = ()
) -> dict[str, Precondition]:
    """Return the precondition of each option that has no effect in `options`, by option name."""
    return {
        option.name: precondition
        for option in fields(options)
        if (precondition := option.metadata.get("applies"))
        and not precondition.is_met(options, upstream_stages)
    }


def check_task(options: Options, task: Task, target_name: str) -> None:
    """Raise an error that names `target_name` if `options` require a task other than `task`."""
    for option in fields(options):
        requirement = option.metadata.get("requires")
        if requirement and getattr(options, option.name) != option.default:
            requirement.check_task(option.name, task, target_name)
    if options.task_requirement:
        options.task_requirement.check_task(options.name, task, target_name)


def find_linear_consequent_errors(
    stage: Stage, upstream_stages: tuple[Stage, ...]
) -> Iterator[tuple[str, str]]:
    """Yield (message, help) if the input model of `stage` has linear consequents."""
    model_stages = takewhile(
        lambda upstream_stage: upstream_stage.output_kind == "model", reversed(upstream_stages)
    )
    if any(model_stage.is_linear for model_stage in model_stages):
        yield (
            f"`{stage.name}` requires constant consequents",
            "move it before `nfhb(consequent=linear)`",
        )
