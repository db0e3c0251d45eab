"""Limits on input. docs/reference/events.md and formats.md list them."""

# An event fits into one record under Kafka's default `message.max.bytes` of 1 MiB.
EVENT_BYTES = 1_000_000
NESTING = 100
STEPS_PER_RUN = 100_000
TURNS_PER_RUN = 500_000
NAME_CHARACTERS = 256
SPAN_BYTES = 400_000  # a step may take its arguments from one span and its result from another
SPANS_PER_REQUEST = 50_000
TAGS_BYTES = 8_192
SPAN_TOOLS_BYTES = 100_000  # every model call's span repeats them
USAGE = 10**12  # of a step's tokens, cost or seconds, so that no run's sum overflows
EVENTS_PER_PAYLOAD = 100_000
REQUEST_BYTES = 32 * 2**20
RUN_LINE_BYTES = 256 * 2**20
# A value takes up to 100 bytes of memory however short it is written, so these bound a parse.
REQUEST_VALUES = 4_000_000
RUN_VALUES = 10_000_000
ATTRIBUTE_VALUES = 200_000
MESSAGES_PER_REQUEST = 500_000
TABLE_ROWS = 10_000_000
TABLE_LINE_CHARACTERS = 2**22
TABLE_TITLE_LINES = 1_000
