"""Parsing of `.ff` text into a syntax tree, with Lark's errors translated for users."""

import math
import re
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args
from lark.exceptions import VisitError

from fuzzyflow import limits
from fuzzyflow.errors import FuzzyflowError, Span, suggest_name
from fuzzyflow.language import syntax
from fuzzyflow.language.syntax import SourceText, unquote_string

# Any other terminal is described by the keyword or punctuation in its pattern.
_TERMINAL_DESCRIPTIONS = {
    "_PLUS_MINUS": "`±`",
    "_UNIT": "`days`",
    "_ROWS": "`rows`",
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a quoted string",
    "$END": "end of input",
}
_CURLY_QUOTES = "“”„‘’«»"


def parse_program(source: SourceText) -> syntax.Program:
    """Parse the statements of a program."""
    description = f"characters in `{source.file_name}`"
    limits.check_limit(limits.PROGRAM_BYTES, len(source.text), description)
    program: syntax.Program = _parse_source(source, "program")
    return program


def parse_chain(source: SourceText) -> syntax.CallChain:
    """Parse text that consists of one chain, such as `quantiles -> sugeno`."""
    limits.check_limit(limits.PROGRAM_BYTES, len(source.text), "characters in the pipeline")
    chain: syntax.CallChain = _parse_source(source, "chain")
    return chain


def parse_model(source: SourceText) -> syntax.ModelNode:
    """Parse a model file."""
    model: syntax.ModelNode = _parse_source(source, "model")
    return model


@cache
def _build_parser(start_rule: str) -> Lark:
    grammar = resources.files("fuzzyflow.grammar").joinpath("fuzzyflow.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", start=start_rule)


def _parse_source(source: SourceText, start_rule: str) -> Any:
    """Parse `source` as the grammar rule `start_rule`, and return that rule's syntax node.

    Tokens are fed one at a time, to limit the nesting depth and to locate unclosed brackets.
    """
    parser = _build_parser(start_rule)
    parser_state: Any = parser.parse_interactive(source.text)  # its methods are untyped
    open_brackets: list[Token] = []
    last_token = None
    try:
        for token in parser_state.iter_parse():
            last_token = token
            if token.value in "([{":
                open_brackets.append(token)
                if len(open_brackets) > limits.NESTING:
                    message = f"bracket nesting exceeds the limit of {limits.NESTING}"
                    raise FuzzyflowError(message, span=_make_token_span(source, token))
            elif token.value in ")]}" and open_brackets:
                open_brackets.pop()
        return _SyntaxTreeBuilder(source).transform(parser_state.feed_eof(last_token))
    except UnexpectedInput as error:
        expected = sorted(_describe_terminal(parser, name) for name in parser_state.accepts())
        raise _translate_syntax_error(source, error, expected, open_brackets) from None
    except VisitError as error:
        raise error.orig_exc from None


def _describe_terminal(parser: Lark, terminal_name: str) -> str:
    """Return a terminal as messages show it: "a number", or a keyword in backticks."""
    if terminal_name in _TERMINAL_DESCRIPTIONS:
        return _TERMINAL_DESCRIPTIONS[terminal_name]
    keyword_pattern = parser.get_terminal(terminal_name).pattern.value.split(r"\b")[0]
    return "`" + keyword_pattern.replace(r"\s+", " ") + "`"


def _translate_syntax_error(
    source: SourceText, error: UnexpectedInput, expected: list[str], open_brackets: list[Token]
) -> FuzzyflowError:
    """Return the user-facing form of Lark's `error`.

    `expected` describes the terminals that are valid at the error. `open_brackets` holds the
    brackets that are unclosed there, outermost first.
    """
    expected_text = " or ".join(filter(None, [", ".join(expected[:-1]), *expected[-1:]]))
    open_bracket = open_brackets[-1] if open_brackets else None
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        if open_bracket:
            span = _make_token_span(source, open_bracket)
            return FuzzyflowError(f"this `{open_bracket}` is never closed", span=span)
        span = _make_token_span(source, error.token)
        return FuzzyflowError(f"unexpected end of input: expected {expected_text}", span=span)

    remaining_text = source.make_span(error.line, error.column, 1).line_text[error.column - 1 :]
    match = re.match(r"\w{1,40}|->|.", remaining_text)
    actual_text = match[0] if match else ""
    span = source.make_span(error.line, error.column, len(actual_text))
    if actual_text and actual_text in _CURLY_QUOTES:
        message = f"{actual_text} is a curly quote"
        return FuzzyflowError(message, 'replace it with a straight quote, "', span)
    if actual_text in ('"', "'") and not isinstance(error, UnexpectedToken):
        if any(quote in remaining_text for quote in _CURLY_QUOTES):
            quote_help = 'a curly quote does not close a string: replace it with "'
        else:
            quote_help = "add the closing quote on the same line"
        return FuzzyflowError("this string is never closed", quote_help, span)

    keywords = [text.strip("`") for text in expected if text[0] == "`" and text[1].isalpha()]
    help = suggest_name(actual_text, keywords)
    if not help and open_bracket and open_bracket.line != error.line:
        help = f"the `{open_bracket}` on line {open_bracket.line} is still open"
    return FuzzyflowError(f"expected {expected_text}, but found `{actual_text}`", help, span)


def _make_token_span(source: SourceText, token: Token) -> Span:
    return source.make_span(token.line or 1, token.column or 1, len(token))


@v_args(inline=True)
class _SyntaxTreeBuilder(Transformer[Token, Any]):
    """Converts Lark's parse tree to `syntax` nodes.

    Lark dispatches by name: each method is named after a rule of `fuzzyflow.lark`, and receives
    that rule's children, with None for an omitted `[optional]` item.
    """

    def __init__(self, source: SourceText) -> None:
        super().__init__(visit_tokens=False)
        self.source = source

    def __default__(self, data: str, children: Any, meta: Any) -> tuple[Any, ...]:
        """Convert a rule that has no method to the tuple of its children."""
        return tuple(children)

    # Values

    def name(self, token: Token) -> syntax.Text:
        return syntax.Text(str(token), _make_token_span(self.source, token))

    def string(self, token: Token) -> syntax.Text:
        return syntax.Text(unquote_string(token), _make_token_span(self.source, token))

    def number(self, token: Token) -> syntax.Number:
        is_percent, span = token.endswith("%"), _make_token_span(self.source, token)
        value = float(token.replace(" ", "").removesuffix("%"))
        if not math.isfinite(value):
            raise FuzzyflowError("this number is too large for a 64-bit float", span=span)
        return syntax.Number(value / 100 if is_percent else value, span, is_percent)

    def list(self, bracket: Token, *items: syntax.Value) -> syntax.List:
        return syntax.List(items, _make_token_span(self.source, bracket))

    def map(
        self, brace: Token, *entries: tuple[syntax.Text | syntax.Number, syntax.Value]
    ) -> syntax.Map:
        return syntax.Map(entries, _make_token_span(self.source, brace))

    def argument(self, name: syntax.Text | None, value: syntax.Value) -> syntax.Argument:
        return syntax.Argument(name, value)

    def call(self, name: syntax.Text, arguments: tuple[syntax.Argument, ...]) -> syntax.Call:
        return syntax.Call(name.value, arguments, name.span)

    def chain(self, *calls: syntax.Call) -> syntax.CallChain:
        return syntax.CallChain(calls)

    # Programs

    def seed(self, keyword: Token, value: syntax.Number) -> syntax.Seed:
        return syntax.Seed(value, _make_token_span(self.source, keyword))

    def data(self, name: syntax.Text, value: syntax.Call | syntax.CallChain) -> syntax.Definition:
        return syntax.Definition(name, value)

    pipeline = data

    def compare(
        self,
        keyword: Token,
        chains: tuple[syntax.CallChain, ...],
        tables: tuple[syntax.Call, ...],
        clauses: tuple[syntax.Clause, ...],
    ) -> syntax.Action:
        return syntax.Action(self.name(keyword), chains, tables, clauses)

    train = compare

    def clause(self, keyword: Token, value: syntax.Call | syntax.Text) -> syntax.Clause:
        return syntax.Clause(self.name(keyword), value)

    # Model files

    def model(
        self,
        format_version: syntax.Number,
        header: syntax.Call,
        *children: syntax.VariableNode | syntax.RuleNode | syntax.Call,
    ) -> syntax.ModelNode:
        profiles = tuple(child for child in children if isinstance(child, syntax.Call))
        declarations = tuple(child for child in children if not isinstance(child, syntax.Call))
        return syntax.ModelNode(format_version, header, declarations, profiles)

    def profile(self, keyword: Token, arguments: tuple[syntax.Argument, ...]) -> syntax.Call:
        return self.call(self.name(keyword), arguments)

    def variable(
        self,
        locked_keyword: Token | None,
        name: syntax.Text,
        arguments: tuple[syntax.Argument, ...],
        *terms: tuple[syntax.Text, syntax.Call],
    ) -> syntax.VariableNode:
        return syntax.VariableNode(name, arguments, terms, bool(locked_keyword))

    def condition(
        self,
        variable: syntax.Text,
        operator: Token | None,
        *operands: syntax.Text | syntax.Number | Token,
    ) -> syntax.ConditionNode:
        # The only operand that is still a token is the keyword `missing`.
        values = tuple(operand for operand in operands if not isinstance(operand, Token))
        return syntax.ConditionNode(variable, " ".join((operator or "").split()), values)

    member_set = condition

    def ordinal_range(
        self, variable: syntax.Text, category: syntax.Text | syntax.Number, operator: Token
    ) -> syntax.ConditionNode:
        return self.condition(variable, operator, category)

    def threshold(
        self,
        variable: syntax.Text,
        operator: Token,
        *boundaries: tuple[syntax.Text | syntax.Number, syntax.Number | None],
    ) -> syntax.ConditionNode:
        centers, spreads = zip(*boundaries, strict=True)
        return syntax.ConditionNode(variable, str(operator), centers, spreads)

    def ramp(self, *children: Any) -> syntax.ConditionNode:
        return replace(self.threshold(*children[:-1]), full_values=children[-1])

    def consequent(
        self, label: syntax.Text, *addends: tuple[syntax.Number, syntax.Text | None]
    ) -> syntax.Consequent:
        return syntax.Consequent(label, addends)

    def rule(self, locked_keyword: Token | None, *children: Any) -> syntax.RuleNode:
        *conditions, consequents, statistics = children
        support, accuracy, *target_statistics = statistics or (None, None)
        row_count, coverage = support if isinstance(support, tuple) else (None, support)
        return syntax.RuleNode(
            tuple(conditions),
            consequents,
            coverage.value if coverage else None,
            accuracy.value if accuracy else None,
            tuple(target_statistics),
            bool(locked_keyword),
            row_count.value if row_count else None,
        )

    def otherwise(
        self, keyword: Token, consequents: tuple[syntax.Consequent, ...]
    ) -> syntax.RuleNode:
        span = _make_token_span(self.source, keyword)
        return syntax.RuleNode((), consequents, otherwise_span=span)
