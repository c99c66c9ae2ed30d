"""Size limits on input, set above realistic use. Options declare their own ranges."""

from fuzzyflow.errors import FuzzyflowError

FILE_BYTES = 2**30  # per table held in memory, before and after decompression
LINE_LENGTH = 2**21
CELLS = 200_000_000
SHEET_CELLS = 20_000_000
COLUMNS = 20_000
CLASSES = 200
TERMS = 50  # per numeric column, where an option sets the count
PROGRAM_BYTES = 2**20
MODEL_BYTES = 2**25
NESTING = 20
CHAIN_STAGES = 500  # after expanding named pipelines and presets
PROGRAM_STAGES = 1_000_000
SWEEP_PIPELINES = 500
TABLES = 1_000  # per file pattern or directory
FOLDS = 1_000  # distinct values of the `folds=` column
FITS = 200_000
GRID_CONDITIONS = 1_000_000
GRID_RULES = 6_000
EVOLVED_RULES = 300
SQL_SELECT_ENTRIES = 1_664  # PostgreSQL's limit; SQLite's is 2,000
SQL_DEPTH = 750  # SQLite and DuckDB allow 1,000 levels, of which the operands need some
SQL_COLUMNS = 700  # input columns of a model
SQL_REASON_COLUMNS = 300  # with reasons, which need more query columns per input column
HONG_CELLS = 1_000_000  # rows × columns
GRADED_SYMBOLS = 50  # categories of a column whose terms are tuned or list every category
RBF_CELLS = 50_000_000  # rows × neurons


def check_limit(limit: int, value: float, description: str, help: str | None = None) -> None:
    """Raise `FuzzyflowError` if `value` exceeds `limit`. `description` says what is counted."""
    if value > limit:
        raise FuzzyflowError(f"{description}: {value:,.0f} exceeds the limit of {limit:,}", help)
