"""What the daemon's HTTP interface and its client agree on."""

STREAMS_PATH = "/v1/streams/"
OFFSET_HEADER = "Streamd-Offset"
CRC_HEADER = "Streamd-CRC32"
SIZE_HEADER = "Streamd-Size"
