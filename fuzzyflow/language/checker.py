"""Semantic checks of chains, which turn syntax nodes into stages.

`ChainChecker` binds each call of a chain, checks that adjacent stages are compatible and that each
option has an effect, and expands named pipelines, presets and sweeps.
"""

from dataclasses import Field, dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from fuzzyflow import limits
from fuzzyflow.errors import (
    AlreadyReportedError,
    ErrorCollector,
    FuzzyflowError,
    Span,
    suggest_name,
)
from fuzzyflow.language import syntax
from fuzzyflow.language.binding import (
    build_options,
    convert_value,
    match_arguments,
    parse_portable_path,
    report_unused_option,
)
from fuzzyflow.language.formatter import (
    format_node,
    format_option_value,
)
from fuzzyflow.language.presets import load_presets
from fuzzyflow.language.syntax import SourceText, read_source
from fuzzyflow.options.base import (
    Chain,
    Precondition,
    Stage,
    ValueKind,
    find_unmet_preconditions,
    get_declared_options,
)
from fuzzyflow.options.registry import STAGES
from fuzzyflow.options.rules import AverageOptions, DecideOptions, LoadModelOptions

_KIND_DESCRIPTIONS = {
    "table": "a table",
    "intervals": "intervals",
    "variables": "variables",
    "model": "a model",
    "baseline": "a baseline",
}
# By (available kind, required kind), the stages that an error suggests inserting.
_CONVERSION_STAGES = {
    ("table", "intervals"): "discretize",
    ("table", "variables"): "quantiles",
    ("table", "model"): "quantiles -> sugeno",
    ("intervals", "variables"): "membership",
    ("intervals", "model"): "membership -> sugeno",
    ("variables", "model"): "sugeno",
    ("model", "variables"): "keep_variables",
}
_MAX_REPORTED_COUNT = 10**15  # `check_limit` formats a count as a float, which could overflow


@dataclass(frozen=True)
class ChainVariant:
    """The stages of a chain for one combination of its swept values."""

    stages: tuple[Stage, ...]
    sweep_labels: tuple[str, ...]  # `option=value` per sweep
    stage_count: int  # includes the stages of chains that are nested in options
    nesting_depth: int
    # For a call to one stage, the location of each option that it sets.
    option_spans: dict[str, Span] = field(default_factory=dict)


@dataclass
class _PresetArguments:
    """The arguments of a call to a preset, which are forwarded to each stage that declares them."""

    arguments: tuple[syntax.Argument, ...]
    declared_names: set[str] = field(default_factory=set)  # the options of the stages seen so far
    is_nested: bool = False  # whether the stages are in an option of another stage


@dataclass
class ChainChecker:
    """Checks the chains of one program and expands them to variants, recording all errors.

    A method that cannot return its variants raises `FuzzyflowError` or `AlreadyReportedError`.
    """

    directory: Path  # the base of relative `load_model` paths
    errors: ErrorCollector
    pipeline_nodes: dict[str, syntax.CallChain] = field(default_factory=dict)  # by defined name
    model_sources: dict[Path, SourceText] = field(default_factory=dict)
    # The cache of `expand_pipeline`. None marks a definition that has an error.
    _pipeline_variants: dict[str, list[ChainVariant] | None] = field(default_factory=dict)
    _expansion_stack: list[str] = field(default_factory=list)  # pipeline names, to detect cycles
    _total_stage_count: int = 0

    def expand_predictive_chain(
        self, node: syntax.CallChain, preset_arguments: _PresetArguments | None = None
    ) -> list[ChainVariant]:
        """Return the variants of a chain that must end in a model or a baseline."""
        variants = self._expand_chain(node, preset_arguments)
        last_call, output_kind = node.calls[-1], variants[0].stages[-1].resolve_output_kind()
        if output_kind not in ("model", "baseline"):
            raise FuzzyflowError(
                f"the chain must end in a model or a baseline, but `{last_call.name}` produces "
                f"{_KIND_DESCRIPTIONS[output_kind]}",
                f"add `-> {_CONVERSION_STAGES[output_kind, 'model']}`",
                last_call.span,
            )
        return variants

    def expand_pipeline(self, name: str, span: Span) -> list[ChainVariant]:
        """Return the variants of the pipeline `name`. `span` locates the reference to it."""
        stack = self._expansion_stack
        if name in stack:
            cycle = " -> ".join([*stack[stack.index(name) :], name])
            raise FuzzyflowError(f"`{name}` has a circular definition: {cycle}", span=span)
        if name not in self._pipeline_variants:
            limits.check_limit(limits.NESTING, len(stack), "nested forward references to pipelines")
            stack.append(name)
            variants = None
            with self.errors.capture_errors(span):
                variants = self._expand_chain(self.pipeline_nodes[name])
            self._pipeline_variants[stack.pop()] = variants
        if (variants := self._pipeline_variants[name]) is None:
            raise AlreadyReportedError
        return variants

    def _expand_chain(
        self, node: syntax.CallChain, preset_arguments: _PresetArguments | None = None
    ) -> list[ChainVariant]:
        """Return the Cartesian product of the variants of the calls in `node`."""
        variants_by_call: list[list[ChainVariant]] = []
        is_valid = True
        previous_name: str | None = None
        previous_kind: ValueKind | None = "table"  # None after an unknown name
        for call in node.calls:
            variants = None
            with self.errors.capture_errors(call.span):
                variants = self._expand_call(call, preset_arguments)
            if variants:
                variants_by_call.append(variants)
                stages = variants[0].stages
                input_kinds, output_kind = stages[0].input_kinds, stages[-1].resolve_output_kind()
            elif stage_class := STAGES.get(call.name):
                # The arguments are invalid, but the class suffices to check the adjacent calls.
                is_valid = False
                input_kinds, output_kind = stage_class.input_kinds, stage_class.output_kind
            else:
                is_valid, previous_kind = False, None
                continue
            if previous_kind and previous_kind not in input_kinds:
                is_valid = False
                self._report_kind_mismatch(call, input_kinds, previous_name, previous_kind)
            previous_name, previous_kind = call.name, output_kind
        if not is_valid:
            raise AlreadyReportedError
        with self.errors.capture_errors(node.span):
            stage_count = sum(
                max(variant.stage_count for variant in call_variants)
                for call_variants in variants_by_call
            )
            self._check_expansion_limits(prod(map(len, variants_by_call)), stage_count)
            combinations = self._reset_unused_options(list(product(*variants_by_call)))
            return [self._join_variants(node, segments) for segments in combinations]
        raise AlreadyReportedError

    def _reset_unused_options(
        self, combinations: list[tuple[ChainVariant, ...]]
    ) -> list[tuple[ChainVariant, ...]]:
        """Reset each option to its default in the sweep combinations in which it has no effect.

        Combinations that become equal are merged. An option that has an effect in none is an error.
        """
        unused_options: dict[tuple[str, Span], Precondition] = {}
        used_options: set[tuple[str, Span]] = set()
        distinct_combinations: list[tuple[ChainVariant, ...]] = []
        for segments in combinations:
            stages: tuple[Stage, ...] = ()
            new_segments = list(segments)
            for index, segment in enumerate(segments):
                unmet_preconditions = find_unmet_preconditions(segment.stages[0], stages)
                for name, span in segment.option_spans.items():
                    if name in unmet_preconditions:
                        unused_options[name, span] = unmet_preconditions[name]
                        new_segments[index] = _reset_option(new_segments[index], name)
                    else:
                        used_options.add((name, span))
                stages += segment.stages
            combination = tuple(new_segments)
            if combination == segments or combination not in distinct_combinations:
                distinct_combinations.append(combination)
        for (name, span), precondition in unused_options.items():
            if (name, span) not in used_options:
                report_unused_option(name, precondition, span, self.errors)
        return distinct_combinations

    def _report_kind_mismatch(
        self,
        call: syntax.Call,
        input_kinds: tuple[ValueKind, ...],
        previous_name: str | None,
        previous_kind: ValueKind,
    ) -> None:
        """Record that `call` rejects `previous_kind`. `previous_name` is None for a first call."""
        conversions = (_CONVERSION_STAGES.get((previous_kind, kind)) for kind in input_kinds)
        conversion = next(filter(None, conversions), None)
        message = f"`{call.name}` requires {_KIND_DESCRIPTIONS[input_kinds[0]]}, but "
        help = None
        if previous_name is None:
            message += "a chain starts from a table"
            help = f"insert `{conversion}` before it"
        else:
            message += f"`{previous_name}` produces {_KIND_DESCRIPTIONS[previous_kind]}"
            if conversion:
                help = f"insert `{conversion}` between them"
            elif "table" in input_kinds:
                help = f"start a separate chain with `{call.name}`"
        self.errors.add_error(message, call.span, help)

    def _join_variants(
        self, node: syntax.CallChain, segments: tuple[ChainVariant, ...]
    ) -> ChainVariant:
        """Concatenate `segments`, one per call of `node`, checking each against those before it."""
        stages: tuple[Stage, ...] = ()
        for call, segment in zip(node.calls, segments, strict=True):
            first_stage, *other_stages = segment.stages
            for message, help in first_stage.find_chain_errors(stages):
                self.errors.add_error(message, call.span, help)
            if stages and isinstance(stages[-1], DecideOptions):
                message = f"`{call.name}` cannot follow `decide`, which ends a chain"
                self.errors.add_error(message, call.span, "use one `decide`, as the last stage")
            stages += (first_stage.bind_upstream_stages(stages), *other_stages)
        return ChainVariant(
            stages,
            tuple(label for segment in segments for label in segment.sweep_labels),
            sum(segment.stage_count for segment in segments),
            max(segment.nesting_depth for segment in segments),
        )

    def _check_expansion_limits(self, variant_count: int, stage_count: int) -> None:
        """Add an expansion, with `stage_count` stages per variant, to the total; check limits."""
        limits.check_limit(
            limits.SWEEP_PIPELINES,
            min(variant_count, _MAX_REPORTED_COUNT),
            "pipelines from these sweeps",
        )
        limits.check_limit(limits.CHAIN_STAGES, stage_count, "stages in this chain after expansion")
        self._total_stage_count += variant_count * stage_count
        limits.check_limit(
            limits.PROGRAM_STAGES, self._total_stage_count, "stages in this file after expansion"
        )

    def _expand_call(
        self, call: syntax.Call, preset_arguments: _PresetArguments | None
    ) -> list[ChainVariant]:
        """Return the variants of the stage, named pipeline or preset that `call` refers to."""
        # A pipeline shadows a stage, except inside a preset, so that a new stage breaks no program.
        if call.name in STAGES and (preset_arguments or call.name not in self.pipeline_nodes):
            return self._expand_stage(STAGES[call.name], call, preset_arguments)
        if call.name in self.pipeline_nodes:
            if call.arguments:
                raise FuzzyflowError(f"`{call.name}` is a pipeline, which accepts no options")
            return self.expand_pipeline(call.name, call.span)
        if call.name in load_presets():
            return self._expand_preset(call)
        help = suggest_name(call.name, [*STAGES, *load_presets(), *self.pipeline_nodes])
        raise FuzzyflowError(
            f"unknown stage or pipeline `{call.name}`",
            help or "`fuzzyflow stages` lists the stages",
        )

    def _expand_preset(self, call: syntax.Call) -> list[ChainVariant]:
        """Return the variants of a preset, with the arguments of `call` forwarded to its stages."""
        preset_arguments = _PresetArguments(call.arguments)
        variants = self._expand_chain(load_presets()[call.name].chain, preset_arguments)
        for argument in call.arguments:
            if argument.name is None:
                message = f"this argument of `{call.name}` requires an option name"
                self.errors.add_error(message, argument.value.span)
            elif (name := argument.name.value) not in preset_arguments.declared_names:
                self.errors.add_error(
                    f"no stage of `{call.name}` has an option `{name}`",
                    argument.name.span,
                    suggest_name(name, preset_arguments.declared_names),
                )
            elif _get_sweep_values(argument.value):
                self.errors.add_error(
                    f"`sweep` is not supported in the options of the preset `{call.name}`",
                    argument.value.span,
                    f"use it in the chain that `fuzzyflow stages {call.name}` prints",
                )
        names = [argument.name.value for argument in call.arguments if argument.name]
        return [
            replace(
                variant,
                stages=tuple(_mark_ensemble_arguments(stage, names) for stage in variant.stages),
            )
            for variant in variants
        ]

    def _forward_arguments(
        self, preset_arguments: _PresetArguments, options: dict[str, Field[Any]]
    ) -> dict[str, syntax.Value]:
        """Return the value nodes of the preset's arguments that are among a stage's `options`."""
        preset_arguments.declared_names.update(options)
        nodes = {}
        for argument in preset_arguments.arguments:
            if argument.name and (name := argument.name.value) in options:
                nodes[name] = argument.value
                if preset_arguments.is_nested and options[name].metadata["size_unit"]:
                    self.errors.add_error(
                        f"`{name}` cannot limit this preset, which merges several models",
                        argument.name.span,
                        f"use `readable({name}={format_node(argument.value)})`",
                    )
        return nodes

    def _expand_stage(
        self, stage_class: type[Stage], call: syntax.Call, preset_arguments: _PresetArguments | None
    ) -> list[ChainVariant]:
        """Return one single-stage variant per combination of the swept arguments of `call`."""
        options = get_declared_options(stage_class)
        if "among" in options:
            call = _pack_positional_arguments(call)
        nodes = match_arguments(options, call, self.errors)
        nested_arguments = None
        if preset_arguments:
            nodes |= self._forward_arguments(preset_arguments, options)
            nested_arguments = replace(preset_arguments, is_nested=True)
        nested_variants: list[ChainVariant] = []

        def expand_nested_chain(node: syntax.CallChain) -> list[Chain]:
            variants = self.expand_predictive_chain(node, nested_arguments)
            nested_variants.extend(variants)
            self._check_expansion_limits(1, sum(variant.stage_count for variant in nested_variants))
            return [Chain(variant.stages) for variant in variants]

        values_by_option: dict[str, list[Any]] = {}
        for name, node in nodes.items():
            with self.errors.capture_errors(node.span):
                values_by_option[name] = [
                    convert_value(options[name], options[name].type, item, expand_nested_chain)
                    for item in _get_sweep_values(node) or [node]
                ]
        if len(values_by_option) < len(nodes):
            raise AlreadyReportedError

        stage_count = 1 + sum(variant.stage_count for variant in nested_variants)
        nesting_depth = 1 + max((variant.nesting_depth for variant in nested_variants), default=0)
        limits.check_limit(limits.NESTING, nesting_depth, "nesting depth of chains")
        self._check_expansion_limits(prod(map(len, values_by_option.values())), stage_count)
        swept_names = [name for name, node in nodes.items() if _get_sweep_values(node)]
        option_spans = {name: node.span for name, node in nodes.items()}
        variants = []
        for combination in product(*values_by_option.values()):
            values = dict(zip(values_by_option, combination, strict=True))
            stage = build_options(stage_class, call, nodes, values, self.errors)
            if isinstance(stage, LoadModelOptions):
                stage = replace(stage, text=self._read_model_text(stage.path))
            # In a preset, a lower `models` selects the leading chains.
            if (
                isinstance(stage, AverageOptions)
                and not preset_arguments
                and stage.models < len(stage.of)
            ):
                message = f"`models` fits only {stage.models} of the {len(stage.of)} chains"
                self.errors.add_error(
                    message, call.span, f"set `models` to at least {len(stage.of)}"
                )
            sweep_labels = tuple(
                f"{name}={format_option_value(values[name], options[name])}" for name in swept_names
            )
            variants.append(
                ChainVariant((stage,), sweep_labels, stage_count, nesting_depth, option_spans)
            )
        return variants

    def _read_model_text(self, relative_path: str) -> str:
        """Return the text of a model file, caching it in `model_sources`."""
        path = self.directory / parse_portable_path(relative_path)
        if path not in self.model_sources:
            self.model_sources[path] = read_source(path)
        return self.model_sources[path].text


def _reset_option(variant: ChainVariant, name: str) -> ChainVariant:
    """Return a single-stage `variant` with the option `name` at its default, and unlabeled."""
    (stage,) = variant.stages
    return replace(
        variant,
        stages=(replace(stage, **{name: getattr(type(stage), name)}),),
        sweep_labels=tuple(
            label for label in variant.sweep_labels if not label.startswith(f"{name}=")
        ),
    )


def _mark_ensemble_arguments(stage: Stage, argument_names: list[str]) -> Stage:
    """Record in an `average` the arguments of its preset that its first chain does not receive."""
    if not isinstance(stage, AverageOptions):
        return stage
    used_names = {"long"}.union(
        *(get_declared_options(type(member)) for member in stage.of[0].stages)
    )
    unused_names = tuple(name for name in argument_names if name not in used_names)
    return replace(stage, ensemble_only_arguments=unused_names)


def _get_sweep_values(node: syntax.Value) -> list[syntax.Value] | None:
    """Return the arguments of `node` if it is a call to `sweep`, else None."""
    if not isinstance(node, syntax.CallChain) or len(node.calls) > 1:
        return None
    (call,) = node.calls
    if call.name != "sweep":
        return None
    if not call.arguments or any(argument.name for argument in call.arguments):
        message = "`sweep` requires positional values, as in `sweep(3, 5)`"
        raise FuzzyflowError(message, span=node.span)
    return [argument.value for argument in call.arguments]


def _pack_positional_arguments(call: syntax.Call) -> syntax.Call:
    """Rewrite the shorthand `choose(a, b)` as `choose([a, b])`."""
    positional_values = tuple(argument.value for argument in call.arguments if not argument.name)
    if len(positional_values) < 2:
        return call
    list_argument = syntax.Argument(None, syntax.List(positional_values, call.span))
    named_arguments = (argument for argument in call.arguments if argument.name)
    return replace(call, arguments=(list_argument, *named_arguments))
