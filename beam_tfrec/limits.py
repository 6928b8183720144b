"""The sizes past which input is refused. docs/results.md lists them."""

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1 << 30
# Protobuf writes a message of 2 GiB or more, and then cannot parse it.
MAX_RECORD_BYTES = 2_000_000_000
MAX_LINE_CHARACTERS = 16 << 20
# Excel itself stops at 32,767 characters.
MAX_CELL_BYTES = 1 << 20
MAX_JSON_DEPTH = 100
MAX_CLASSES = 1_000_000
MAX_SPLITS = 1_000
MAX_VIEWS = 10_000
MAX_KEYPOINTS = 10_000
MAX_FRAMES = 10_000
# The records that one source may give.
MAX_DERIVED_RECORDS = 1_000_000
# Of one image's annotation file. LabelMe's holds the image too.
MAX_ANNOTATION_BYTES = 128 << 20
# Shard numbers have five digits.
MAX_SHARDS = 99_999
MAX_MEMBERS = 20_000_000
# An archive may expand to this many times its size, and so much more.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 << 20
