# Every key of a study. tests/unit/spec/test_yaml.py has the same in Python.
name: all of it
topologies: [market_data]
modes: [native, overlay]
routers: auto
variants:
  ip: native
  pim: {mode: native, router: frr, rendezvous: colo_a, routing: ospf, timers: 2s, group: 239.2.0.1}
  tinc: {mode: overlay, forwarder: tinc, reroute: 1s, delay: 4ms}
  wide: {mode: overlay, tree: spt, fanout: 8, packing: off, auth: off, recover: 100ms, datapath: user}
impairments: [{}, {rate: 100mbit}]
traffic:
  - {payload: 100, pps: 1e2, count: 1_000}
  - {load: 1mbit, duration: 6s}
background: [null, iperf3 SENDER FARTHEST --udp --bitrate 1M]
repeats: 2
together: true
per_hop: true
overlay: {tunnel: udp}
thresholds: {max_loss: 1%, max_p99: 5ms, max_outage: 1s, max_unwanted: 0, max_channel_change: 2s}
events: [[1s, link_down, colo_a, site_a]]
churn: {nodes: desk1, present: 1s, absent: 1s, until: 3s}
channel_changes: {nodes: desk2, groups: [239.2.0.1, 239.2.0.2], every: 1s, changes: 2}
