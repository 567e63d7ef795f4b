"""The limits that hold on every backend, so that a store which works on one works on all."""

MAX_HEIGHT = 2**62
MAX_NAME = 63
MAX_FIELDS = 200
MAX_KEY_COLUMNS = 8
#: A whole key, or one indexed value. PostgreSQL's index entries hold about 2,700 bytes.
MAX_KEY_BYTES = 1024
#: Any other value. A libSQL row holds 5 MB in all.
MAX_VALUE_BYTES = 4 * 2**20
MAX_HASH_BYTES = 256
MAX_DECIMAL_DIGITS = 1000
MAX_JSON_DEPTH = 64
MAX_PAGE = 100_000
MAX_INDEX_FIELDS = 8
#: The comparisons in a filter, the values in them, and how deep "and", "or" and "not" may nest.
MAX_FILTER_TERMS = 256
MAX_FILTER_VALUES = 10_000
MAX_FILTER_DEPTH = 16
MAX_ORDER_FIELDS = 8
