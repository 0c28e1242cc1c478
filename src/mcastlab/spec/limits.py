"""The sizes and rates past which the lab refuses at once."""

from mcastlab.spec.units import check_whole

MAX_NODES = 1000
MAX_LINKS = 2000
MAX_SENDERS = 32
MAX_GROUPS = 256
# The kernel has 32 multicast interfaces, of which PIM takes one.
MAX_ROUTER_PORTS = 31
MAX_LAN_PORTS = 250
MAX_HOST_PORTS = 2
# OSPF's field has 16 bits.
MAX_COST = 65_535
# IPv6 needs more than IPv4's least. mcastrelay goes no higher.
MTUS, LEAST_IPV6_MTU = (576, 9000), 1280
# A TTL of 255 crosses one router fewer.
MAX_HOPS = 254

PAYLOAD_BYTES = (32, 65_507)
PPS = (0.01, 10_000_000)
MAX_COUNT = 100_000_000
# Packets times receivers: each takes 24 bytes of disk in a trial, and 8 of memory after it.
MAX_RECORDS = 400_000_000
# Outages are worked out from records in memory.
MAX_RECORDS_WITH_EVENTS = 5_000_000
# Between hosts, clock offsets are taken off the records in memory.
MAX_RECORDS_ON_HOSTS = 8_000_000
# Records that are kept in a node's memory: all of a watch's, or a trial's that has no folder.
MAX_SCRATCH_RECORDS = 50_000_000
MAX_WATCHED_FLOWS = 256
MAX_APPS = 1000
MAX_EVENTS = 20_000
# That run at once: feeds, channels, or the groups of a watch.
MAX_STREAMS = 64
MAX_TRIAL_S = 86_400
MAX_GRAPH_BYTES = 32 << 20
MAX_YAML_BYTES = 4 << 20
# With each alias written out.
MAX_YAML_VALUES = 300_000
MAX_YAML_DEPTH = 20
# After so many, the rest of the file is not checked.
MAX_YAML_FAULTS = 100
MAX_PROFILE_ROWS = 1000
MAX_STUDY_TRIALS = 20_000
MAX_TTL = 255
MAX_RETRIES = 20


def check_retries(retries: object) -> int:
    return check_whole("retries", retries, 0, MAX_RETRIES)
